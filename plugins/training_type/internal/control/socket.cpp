#include <levin/core/errors.h>
#include <levin/plugins/environments/internal/read_variables.h>
#include <levin/plugins/training_type/internal/control/socket.h>

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <vector>

namespace levin::internal {
namespace {

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = sizeof(sockaddr_storage);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  int family() const { return storage.ss_family; }
};

std::vector<SocketAddress> resolve_endpoint(const Endpoint& endpoint, std::string& problem) {
  std::vector<SocketAddress> addresses;
  if (!endpoint.name.empty()) {
    // A path that starts with a zero byte is in Linux's abstract namespace.
    sockaddr_un named{};
    named.sun_family = AF_UNIX;
    endpoint.name.copy(named.sun_path + 1, sizeof(named.sun_path) - 1);
    addresses.push_back({.size = sizeof(named)});
    std::memcpy(addresses.back().get(), &named, sizeof(named));
    return addresses;
  }
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICSERV | AI_PASSIVE;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const char* host = endpoint.host.empty() ? nullptr : endpoint.host.c_str();
  if (const int error = getaddrinfo(host, std::to_string(endpoint.port).c_str(), &hints, &found)) {
    problem = gai_strerror(error);
    return addresses;
  }
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    addresses.push_back({.size = entry->ai_addrlen});
    std::memcpy(addresses.back().get(), entry->ai_addr, entry->ai_addrlen);
  }
  freeaddrinfo(found);
  // IPv6's wildcard serves IPv4 too.
  if (host == nullptr)
    std::ranges::stable_partition(addresses, [](auto& a) { return a.family() == AF_INET6; });
  return addresses;
}

SocketAddress own_address(int descriptor) {
  SocketAddress address;
  getsockname(descriptor, address.get(), &address.size);
  return address;
}

void set_socket_option(int descriptor, int level, int option, int value) {
  setsockopt(descriptor, level, option, &value, sizeof(value));
}

/// Limits the time in `connect` and `send`, and has small messages go at once.
void make_prompt(int descriptor) {
  const timeval limit{.tv_sec = 3, .tv_usec = 0};
  setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
  set_socket_option(descriptor, IPPROTO_TCP, TCP_NODELAY, 1);
}

/// Names have no permissions, so any user could call one, or have taken it.
bool is_other_user(int descriptor) {
  if (own_address(descriptor).family() != AF_UNIX) return false;
  ucred peer{};
  socklen_t size = sizeof(peer);
  return getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != geteuid();
}

}  // namespace

std::string Endpoint::describe() const {
  if (!name.empty()) return "the local socket @" + name;
  return (host.empty() ? "port " : host + ":") + std::to_string(port);
}

bool is_loopback(std::string_view host) {
  return host == "localhost" || host == "::1" || host.starts_with("127.");
}

Socket& Socket::operator=(Socket&& other) noexcept {
  const Socket previous(std::exchange(descriptor_, other.release()));
  return *this;
}

Socket::~Socket() {
  if (is_open()) close(descriptor_);
}

Socket Socket::listen(const Endpoint& endpoint) {
  std::string problem;
  for (SocketAddress& address : resolve_endpoint(endpoint, problem)) {
    Socket listener(socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    set_socket_option(listener.descriptor_, SOL_SOCKET, SO_REUSEADDR, 1);
    set_socket_option(listener.descriptor_, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (bind(listener.descriptor_, address.get(), address.size) == 0 &&
        ::listen(listener.descriptor_, SOMAXCONN) == 0) {
      return listener;
    }
    problem = std::strerror(errno);
  }
  throw DistributedError("Rank 0 cannot listen on " + endpoint.describe() + ": " + problem +
                         ". Give each job a MASTER_PORT of its own, and each process a rank of its own.");
}

Socket Socket::connect(const Endpoint& endpoint, std::string& problem) {
  for (SocketAddress& address : resolve_endpoint(endpoint, problem)) {
    Socket connection(socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
    make_prompt(connection.descriptor_);
    if (::connect(connection.descriptor_, address.get(), address.size) != 0) {
      problem = std::strerror(errno == EINPROGRESS ? ETIMEDOUT : errno);
    } else if (is_other_user(connection.descriptor_)) {
      problem = "It belongs to another user";
    } else if (endpoint.name.empty() && connection.port() == endpoint.port) {
      // Calling a free port of this host, TCP may pick that very port and connect to itself.
      problem = std::strerror(ECONNREFUSED);
    } else {
      return connection;
    }
  }
  return {};
}

Socket Socket::accept() const {
  Socket connection(accept4(descriptor_, nullptr, nullptr, SOCK_CLOEXEC));
  if (!connection.is_open() || is_other_user(connection.descriptor_)) return {};
  make_prompt(connection.descriptor_);
  return connection;
}

void Socket::watch_link(std::chrono::milliseconds patience) const {
  set_socket_option(descriptor_, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_socket_option(descriptor_, IPPROTO_TCP, TCP_KEEPIDLE, 2);
  set_socket_option(descriptor_, IPPROTO_TCP, TCP_KEEPINTVL, 1);
  set_socket_option(descriptor_, IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(patience.count()));
}

bool Socket::send(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t sent = ::send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    if (sent > 0) bytes.remove_prefix(static_cast<size_t>(sent));
  }
  return true;
}

std::string Socket::address() const {
  SocketAddress own = own_address(descriptor_);
  std::array<char, NI_MAXHOST> host{};
  if (own.family() == AF_UNIX ||
      getnameinfo(own.get(), own.size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
    return kLoopbackAddress;
  }
  constexpr std::string_view kIpv4InIpv6 = "::ffff:";
  const std::string_view text = host.data();
  return std::string(text.starts_with(kIpv4InIpv6) ? text.substr(kIpv4InIpv6.size()) : text);
}

int Socket::port() const {
  SocketAddress own = own_address(descriptor_);
  if (own.family() == AF_INET6) return ntohs(reinterpret_cast<sockaddr_in6*>(own.get())->sin6_port);
  return own.family() == AF_INET ? ntohs(reinterpret_cast<sockaddr_in*>(own.get())->sin_port) : 0;
}

}  // namespace levin::internal
