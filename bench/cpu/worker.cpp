#include "cpu/worker.h"

#include <iostream>

#include "common/program.h"
#include "rondo/io.h"

namespace rondo::bench {
namespace {

void write_tensors(const std::string& folder, const Call& inputs, const Results& results) {
  std::vector<check::NamedTensor> tensors = named_tensors(inputs.spec, results);
  // Each input is named as its gradient is, without the "d".
  const Gradients as_gradients{
      .x = inputs.x, .h0 = inputs.forward.h0, .c0 = inputs.forward.c0, .weights = inputs.weights};
  for (const auto& named : check::named_tensors(inputs.spec, {.gradients = as_gradients})) {
    tensors.push_back({named.name.substr(1), named.tensor});
  }
  tensors.insert(tensors.end(),
                 {{"dy", inputs.dy}, {"dh", inputs.backward.dh}, {"dc", inputs.backward.dc}});
  for (const auto& named : tensors) {
    if (named.tensor) write_npy(folder + "/" + named.name + ".npy", named.tensor);
  }
}

}  // namespace

int serve(int argc, char** argv, const std::string& version,
          const std::function<Prepared(const Workload&, const Call&,
                                       std::optional<DType> weight_dtype)>& prepare) {
  int threads = 1;
  std::string weights;
  std::vector<check::NamedWorkload> rows;
  Prepared prepared;
  const auto answer = [&](const Json& request) -> Json {
    if (request.contains("time")) {
      Json times{{"time_us", minimum_us(prepared.work, request["time"])}};
      if (prepared.measure_floor_us) times["floor_us"] = prepared.measure_floor_us();
      return times;
    }
    if (request.contains("load")) {
      Workload workload = rows.at(request["load"].get<size_t>()).workload;
      workload.threads = threads;
      const Call inputs = seeded_call(workload);
      prepared = prepare(workload, inputs,
                         weights.empty() ? std::optional<DType>() : parse_dtype(weights));
      write_tensors(request.at("folder"), inputs, prepared.results);
      return prepared.details;
    }
    rows = select_rows(check::read_suite(request.at("list")), request.at("match"),
                       {request.at("precision").get<std::string>()});
    Json descriptions = Json::array();
    for (const auto& row : rows) descriptions.push_back(describe(row));
    return {{"version", version}, {"rows", descriptions}};
  };

  Program program("A contender in the CPU comparison; compare_cpu.py starts it.");
  program.option("--threads", threads, "Threads of each call");
  program.option("--weights", weights, "How rondo holds the matrices");
  return program.run(argc, argv, [&] {
    for (std::string line; std::getline(std::cin, line);) {
      Json reply;
      try {
        reply = answer(Json::parse(line));
      } catch (const std::exception& error) {
        reply = {{"error", error.what()}};
      }
      std::cout << reply << std::endl;
    }
    return true;
  });
}

}  // namespace rondo::bench
