#include "common/isolate.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <optional>

namespace rondo::bench {
namespace {

class Child {
 public:
  explicit Child(const std::function<void(const Progress&)>& work) {
    std::array<int, 2> ends{};
    std::fflush(nullptr);
    if (pipe(ends.data()) != 0) throw Error("cannot make a pipe");
    id_ = fork();
    if (id_ < 0) throw Error("cannot start a process");
    if (id_ == 0) {
      close(ends[0]);
      work_and_exit(work, Progress(ends[1]));
    }
    close(ends[1]);
    pipe_ = ends[0];
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { close(pipe_); }

  /// Nothing once the child has ended, or was killed for its silence. -1 waits without a limit.
  std::optional<Json> next_message(int patience_ms) {
    size_t end = 0;
    while ((end = unread_.find('\n')) == std::string::npos) {
      pollfd request{.fd = pipe_, .events = POLLIN, .revents = 0};
      if (poll(&request, 1, patience_ms) == 0) {
        hung_ = true;
        kill(id_, SIGKILL);
        return {};
      }
      std::array<char, 4096> piece{};
      const ssize_t count = read(pipe_, piece.data(), piece.size());
      if (count <= 0) return {};
      unread_.append(piece.data(), static_cast<size_t>(count));
    }
    Json message = Json::parse(unread_.substr(0, end));
    unread_.erase(0, end + 1);
    return message;
  }

  std::string wait_for_ending() const {
    int status = 0;
    waitpid(id_, &status, 0);
    if (hung_) return "no answer in time";
    if (WIFSIGNALED(status)) return strsignal(WTERMSIG(status));
    return fmt::format("exit status {}", WEXITSTATUS(status));
  }

 private:
  [[noreturn]] static void work_and_exit(const std::function<void(const Progress&)>& work,
                                         const Progress& progress) {
    int status = 0;
    try {
      work(progress);
    } catch (const std::exception& error) {
      fmt::print(stderr, "error: {}\n", error.what());
      status = 2;
    }
    std::fflush(nullptr);
    _exit(status);
  }

  pid_t id_ = 0;
  int pipe_ = 0;
  bool hung_ = false;
  std::string unread_;
};

}  // namespace

void Progress::send(const char* kind, const Json& result) const {
  const std::string line =
      Json::object({{kind, result}}).dump(-1, ' ', false, Json::error_handler_t::replace);
  if (dprintf(pipe_, "%s\n", line.c_str()) < 0) throw Error("the parent process is gone");
}

void run_isolated(size_t jobs, double patience_s,
                  const std::function<void(size_t, const Progress&)>& work,
                  const std::function<void(const Json&)>& receive) {
  for (size_t done = 0; done < jobs;) {
    const size_t first = done;
    Child child([&](const Progress& progress) { work(first, progress); });
    Json unfinished;
    int patience_ms = -1;
    while (const std::optional<Json> message = child.next_message(patience_ms)) {
      patience_ms = static_cast<int>(patience_s * 1000);
      unfinished = message->value("note", Json());
      if (unfinished.is_null()) {
        ++done;
        receive(message->at("finish"));
      }
    }
    const std::string ending = child.wait_for_ending();
    if (!unfinished.is_null()) {
      unfinished["failure"] = ending;
      ++done;
      receive(unfinished);
    }
    if (done == first) throw Error("the measuring process could not start: " + ending);
  }
}

}  // namespace rondo::bench
