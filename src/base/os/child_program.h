// A program that the library carries inside itself, starts, and talks to.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::system {

// It is started by `posix_spawn`, so it shares no memory, lock or thread with this process.
class ChildProgram {
 public:
  // `image` holds the bytes of an executable file, and `arguments` begin with its name. Returns
  // null where the system refuses to run it.
  static std::unique_ptr<ChildProgram> start(std::string_view image,
                                             const std::vector<std::string>& arguments);
  ChildProgram(const ChildProgram&) = delete;
  ChildProgram& operator=(const ChildProgram&) = delete;
  // Ends the program, whatever it is doing.
  ~ChildProgram();

  // The program has the other end of this socket as its standard input.
  int socket() const { return socket_; }
  // Makes reads and writes of the socket fail, including one that another thread waits in.
  void hang_up() const;

 private:
  ChildProgram(int process, int socket) : process_(process), socket_(socket) {}

  int process_;
  int socket_;
};

}  // namespace rondo::system
