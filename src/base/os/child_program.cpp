#include "base/os/child_program.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

namespace rondo::system {
namespace {

// Returns the new process, or 0.
pid_t spawn(int image_file, const std::vector<std::string>& arguments, int input) {
  std::vector<char*> words;
  words.reserve(arguments.size() + 1);
  for (const std::string& argument : arguments) words.push_back(const_cast<char*>(argument.data()));
  words.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  // The library never prints, and neither does a program that it starts.
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  const std::string path = fmt::format("/proc/self/fd/{}", image_file);
  pid_t process = 0;
  const int error = posix_spawn(&process, path.c_str(), &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  return error == 0 ? process : 0;
}

}  // namespace

std::unique_ptr<ChildProgram> ChildProgram::start(std::string_view image,
                                                  const std::vector<std::string>& arguments) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return nullptr;
  const int file = memfd_create(arguments.front().c_str(), MFD_CLOEXEC);
  const bool written = file >= 0 && write(file, image.data(), image.size()) == std::ssize(image);
  const pid_t process = written ? spawn(file, arguments, ends[1]) : 0;
  if (file >= 0) close(file);
  close(ends[1]);
  if (process != 0) return std::unique_ptr<ChildProgram>(new ChildProgram(process, ends[0]));
  close(ends[0]);
  return nullptr;
}

ChildProgram::~ChildProgram() {
  close(socket_);
  // If the host program has already collected this child, its number may belong to another process.
  if (waitpid(process_, nullptr, WNOHANG) != 0) return;
  kill(process_, SIGKILL);
  while (waitpid(process_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

void ChildProgram::hang_up() const { shutdown(socket_, SHUT_RDWR); }

}  // namespace rondo::system
