#include "runtime/transport/last_words.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

namespace pipefit {

// The child stays in this process's group, so a launcher that ends the group ends it in silence.
LastWords::LastWords() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
  socket_ = ends[0];
  std::string shell = "sh", flag = "-c", script = "tail -n 1 | grep -a . >&2";
  const char* found = std::getenv("PATH");
  std::string path = std::string("PATH=/usr/bin:/bin:") + (found ? found : "");
  const std::array<char*, 2> environment = {path.data(), nullptr};  // It is no rank.
  const std::array<char*, 4> arguments = {shell.data(), flag.data(), script.data(), nullptr};
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ends[1], STDIN_FILENO);
  if (posix_spawn(&child_, "/bin/sh", &files, nullptr, arguments.data(), environment.data()) != 0)
    child_ = -1;
  posix_spawn_file_actions_destroy(&files);
  close(ends[1]);
}

// A fork of this process may hold the socket too, so closing would not end the child's input.
LastWords::~LastWords() {
  if (socket_ < 0) return;
  set("");
  shutdown(socket_, SHUT_WR);
  close(socket_);
  if (child_ > 0) waitpid(child_, nullptr, WNOHANG);
}

void LastWords::set(const std::string& line) const {
  const std::string text = line + "\n";
  send(socket_, text.data(), text.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace pipefit
