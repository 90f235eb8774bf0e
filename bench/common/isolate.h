// Runs a list of jobs in a child process, and goes on in a new one after a crash or a hang.
// A fault in a GPU kernel ruins its whole process, and should cost one row of a suite.
#pragma once

#include <functional>

#include "common/results.h"

namespace rondo::bench {

/// How the child tells of its jobs, in order.
class Progress {
 public:
  explicit Progress(int pipe) : pipe_(pipe) {}
  /// What is known so far. If the child dies, this is the job's result, with "failure" added.
  void note(const Json& result) const { send("note", result); }
  void finish(const Json& result) const { send("finish", result); }

 private:
  void send(const char* kind, const Json& result) const;
  int pipe_;
};

/// `work` does the jobs from `first` on. It may return early, after finishing at least one, to be
/// continued in a fresh process. `receive` gets each result in the parent. A child is killed after
/// `patience_s` without news, which starts to count at its first note.
/// The caller must not yet have started threads or used a GPU.
void run_isolated(size_t jobs, double patience_s,
                  const std::function<void(size_t first, const Progress&)>& work,
                  const std::function<void(const Json&)>& receive);

}  // namespace rondo::bench
