// A contender in the CPU comparison, as a process that compare_cpu.py directs. It answers each line
// of JSON with another:
//
//   {"list": SUITE, "match": [...], "precision": P}   the rows
//   {"load": INDEX, "folder": F}                      runs that row once, and writes what it read
//                                                     and wrote into F, as .npy files
//   {"time": SECONDS}                                 {"time_us": the minimum, "floor_us": if
//   known}
//
// A worker here makes the seeded data itself; python_worker.py reads it from the folder "inputs".
#pragma once

#include "common/layer_call.h"
#include "common/results.h"
#include "cpu/timing.h"

namespace rondo::bench {

struct Prepared {
  Work work;
  Results results;  ///< Of a first run.
  std::function<double()> measure_floor_us{};
  Json details = Json::object();  ///< The answer to "load".
};

int serve(int argc, char** argv, const std::string& version,
          const std::function<Prepared(const Workload&, const Call&,
                                       std::optional<DType> weight_dtype)>& prepare);

}  // namespace rondo::bench
