#include <levin/core/internal/text.h>
#include <levin/plugins/environments/internal/read_variables.h>
#include <levin/plugins/training_type/internal/control/control_plane.h>

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <thread>

namespace levin::internal {
namespace {

constexpr uint32_t kFrameMagic = 0x4c564e31;
constexpr uint32_t kLongestNotice = 16384;

struct FrameHeader {
  uint32_t magic;
  Notice::Kind kind;
  int32_t rank;
  uint32_t text_size;
  uint64_t count;
};

std::string to_frame(const Notice& notice) {
  const auto size = static_cast<uint32_t>(std::min<size_t>(notice.text.size(), kLongestNotice));
  const FrameHeader header{kFrameMagic, notice.kind, notice.rank, size, notice.count};
  return std::string(reinterpret_cast<const char*>(&header), sizeof(header)).append(notice.text, 0, size);
}

}  // namespace

ControlPlane::ControlPlane(int rank, int world_size, Socket socket, std::chrono::milliseconds link_patience,
                           Receiver receiver)
    : rank_(rank),
      world_size_(world_size),
      link_patience_(link_patience),
      receiver_(std::move(receiver)),
      admitted_(static_cast<size_t>(world_size)),
      address_(kLoopbackAddress) {
  if (rank == 0) {
    listener_ = std::move(socket);
    admitted_.front() = true;
    return;
  }
  address_ = socket.address();
  socket.watch_link(link_patience);
  socket.send(
      to_frame({.kind = Notice::Kind::hello, .rank = rank, .count = static_cast<uint64_t>(world_size)}));
  peers_.push_back({.socket = std::move(socket), .rank = 0});
}

void ControlPlane::start() { std::thread(&ControlPlane::serve, this).detach(); }

void ControlPlane::post(const Notice& notice) {
  const std::scoped_lock lock(mutex_);
  if (rank_ == 0) {
    pass_on(notice);
  } else if (!peers_.empty()) {
    peers_.front().socket.send(to_frame(notice));
  }
}

std::string ControlPlane::address() const {
  const std::scoped_lock lock(mutex_);
  return address_;
}

void ControlPlane::serve() {
  // Only this thread adds or removes sockets, so it may wait on them without the lock.
  while (listener_.is_open() || !peers_.empty()) {
    std::vector<pollfd> watched{{listener_.descriptor(), POLLIN, 0}};
    watched.reserve(peers_.size() + 1);
    for (const Peer& peer : peers_) watched.push_back({peer.socket.descriptor(), POLLIN, 0});
    if (poll(watched.data(), watched.size(), -1) < 0) continue;

    const std::scoped_lock lock(mutex_);
    auto peer = peers_.begin();
    for (size_t i = 1; i < watched.size(); ++i) {
      peer = watched[i].revents == 0 || read_from(*peer) ? std::next(peer) : peers_.erase(peer);
    }
    if (Socket caller = listener_.accept(); caller.is_open()) peers_.push_back({.socket = std::move(caller)});
  }
}

bool ControlPlane::read_from(Peer& peer) {
  std::array<char, 4096> bytes;
  const ssize_t size = recv(peer.socket.descriptor(), bytes.data(), bytes.size(), MSG_DONTWAIT);
  if (size < 0 && (errno == EINTR || errno == EAGAIN)) return true;
  const auto hang_up = [&](const std::string& why) {
    if (peer.rank >= 0) pass_on({.kind = Notice::Kind::closed, .rank = peer.rank, .text = why});
    return false;
  };
  if (size == 0 || (size < 0 && errno == ECONNRESET)) return hang_up("its process was killed, or crashed");
  if (size < 0) return hang_up(str("its host no longer answers (", std::strerror(errno), ")"));

  peer.received.append(bytes.data(), static_cast<size_t>(size));
  while (peer.received.size() >= sizeof(FrameHeader)) {
    FrameHeader header{};
    std::memcpy(&header, peer.received.data(), sizeof(header));
    if (header.magic != kFrameMagic || header.text_size > kLongestNotice || header.rank < 0) {
      return hang_up("another program answers at its address");
    }
    if (peer.received.size() < sizeof(header) + header.text_size) break;
    const Notice notice{header.kind, header.rank, header.count,
                        peer.received.substr(sizeof(header), header.text_size)};
    peer.received.erase(0, sizeof(header) + header.text_size);
    if (peer.rank < 0) {
      if (!admit(peer, notice)) return false;
    } else if (notice.rank < world_size_) {
      pass_on(notice);
    }
  }
  return true;
}

bool ControlPlane::admit(Peer& peer, const Notice& hello) {
  if (hello.kind != Notice::Kind::hello) return false;
  std::string refusal;
  if (hello.count != static_cast<uint64_t>(world_size_) || hello.rank >= world_size_) {
    refusal = str("Rank ", hello.rank, " expects a group of ", hello.count, " ranks, but rank 0 one of ",
                  world_size_, ". Give every rank the same options and WORLD_SIZE.");
  } else if (admitted_[static_cast<size_t>(hello.rank)]) {
    refusal = str("Two processes claim to be rank ", hello.rank,
                  ". Give each its own RANK or NODE_RANK, and each job its own MASTER_PORT.");
  }
  if (!refusal.empty()) {
    const Notice lost{.kind = Notice::Kind::lost, .text = refusal};
    peer.socket.send(to_frame(lost));
    // A stray caller must not end a group that is complete.
    if (listener_.is_open()) pass_on(lost);
    return false;
  }
  peer.rank = hello.rank;
  peer.socket.watch_link(link_patience_);
  peer.socket.send(backlog_);
  if (is_loopback(address_) && !is_loopback(peer.socket.address())) address_ = peer.socket.address();
  admitted_[static_cast<size_t>(hello.rank)] = true;
  if (std::ranges::all_of(admitted_, std::identity())) listener_ = {};
  return true;
}

void ControlPlane::pass_on(const Notice& notice) {
  if (rank_ == 0) {
    const std::string frame = to_frame(notice);
    if (listener_.is_open()) backlog_ += frame;
    for (const Peer& peer : peers_) {
      if (peer.rank >= 0) peer.socket.send(frame);
    }
  }
  receiver_(notice);
}

}  // namespace levin::internal
