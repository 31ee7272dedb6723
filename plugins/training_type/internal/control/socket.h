#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <utility>

namespace levin::internal {

/// A TCP address, or a `name` on this host alone, which needs no port and leaves no file.
struct Endpoint {
  /// To listen on, empty is every interface.
  std::string host = {};
  std::string name = {};
  int port = 0;

  std::string describe() const;
};

bool is_loopback(std::string_view host);

/// A stream socket that programs started by this process do not inherit.
class Socket {
 public:
  Socket() = default;
  Socket(Socket&& other) noexcept : descriptor_(other.release()) {}
  Socket& operator=(Socket&& other) noexcept;
  ~Socket();

  /// Throws a DistributedError if the endpoint is taken.
  static Socket listen(const Endpoint& endpoint);
  /// One attempt. If it fails the socket is closed, and `problem` says why.
  static Socket connect(const Endpoint& endpoint, std::string& problem);
  /// Never waits: the socket is closed if nobody was calling.
  Socket accept() const;

  /// Has the kernel break the connection once the other host has been silent for `patience`.
  void watch_link(std::chrono::milliseconds patience) const;
  bool send(std::string_view bytes) const;

  /// This end's numeric address; loopback's for a named endpoint.
  std::string address() const;
  int port() const;

  bool is_open() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }
  int release() { return std::exchange(descriptor_, -1); }

 private:
  explicit Socket(int descriptor) : descriptor_(descriptor) {}

  int descriptor_ = -1;
};

}  // namespace levin::internal
