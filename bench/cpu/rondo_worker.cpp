// rondo in the CPU comparison: a Session for inference, forward and backward for training.
#include <fmt/format.h>

#include "cpu/floor.h"
#include "cpu/worker.h"
#include "rondo/model.h"
#include "rondo/ops.h"

namespace rondo::bench {
namespace {

Prepared prepare_training(const Call& inputs) {
  const auto call = std::make_shared<LayerCall>(inputs);
  call->run();
  return {.work = [call] { call->run(); }, .results = call->results()};
}

Prepared prepare_inference(const Workload& workload, const Call& inputs,
                           std::optional<DType> weight_dtype) {
  const auto session = std::make_shared<Session>(
      Model(workload.spec, inputs.weights, {}, {.weight_dtype = weight_dtype})
          .session(
              {.batch = workload.batch, .max_steps = workload.steps, .threads = workload.threads}));
  const Results results = unwritten_results(inputs);
  const Work work = [session, x = inputs.x, y = results.output.y] { session->run(x, y); };
  session->set_state(inputs.forward.h0, inputs.forward.c0);
  work();
  copy(session->h(), results.output.h);
  if (results.output.c) copy(session->c(), results.output.c);
  return {.work = work, .results = results};
}

Prepared prepare(const Workload& workload, const Call& inputs, std::optional<DType> weight_dtype) {
  Prepared prepared =
      workload.train ? prepare_training(inputs) : prepare_inference(workload, inputs, weight_dtype);
  const Plan plan = plans(workload).at(0);
  prepared.details = {{"plan", fmt::format("{} {} {}", plan.tier, plan.form, plan.description)}};
  if (workload.precision == Precision::f32 && !weight_dtype) {
    prepared.measure_floor_us = [workload] { return floor_us(workload); };
  }
  return prepared;
}

}  // namespace
}  // namespace rondo::bench

int main(int argc, char** argv) {
  const rondo::DeviceInfo cpu = rondo::devices().front();
  return rondo::bench::serve(argc, argv,
                             fmt::format("{} ({}, {})", rondo::version(), cpu.name, cpu.target),
                             rondo::bench::prepare);
}
