#pragma once

#include <levin/plugins/training_type/internal/control/socket.h>

#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <string>
#include <vector>

namespace levin::internal {

/// What one rank tells all. Watchdog gives the kinds after `lost` their meaning.
struct Notice {
  enum class Kind : uint32_t {
    hello,
    closed,
    lost,
    gathering,
    skipping,
    failing,
    leaving,
    asking,
    answering
  };

  Kind kind;
  int rank = 0;
  uint64_t count = 0;
  std::string text = {};
};

/// Carries notices through rank zero, so that every rank, the sender too, gets all of them in one
/// order. A connection that ends becomes a `closed` notice. Its thread never ends, so a ControlPlane must
/// live as long as the process.
class ControlPlane {
 public:
  using Receiver = std::function<void(const Notice&)>;

  /// `socket` listens on rank zero, and is connected to it elsewhere. `receiver` gets one notice at
  /// a time, on any thread, and may post.
  ControlPlane(int rank, int world_size, Socket socket, std::chrono::milliseconds link_patience,
               Receiver receiver);

  void start();
  void post(const Notice& notice);
  /// An address of this host that ranks on other hosts have reached, or else loopback's.
  std::string address() const;

 private:
  struct Peer {
    Socket socket;
    /// -1 until it has said hello.
    int rank = -1;
    std::string received = {};
  };

  void serve();
  /// False if the connection is over.
  bool read_from(Peer& peer);
  bool admit(Peer& peer, const Notice& hello);
  void pass_on(const Notice& notice);

  int rank_;
  int world_size_;
  std::chrono::milliseconds link_patience_;
  Receiver receiver_;

  mutable std::recursive_mutex mutex_;
  Socket listener_;
  std::list<Peer> peers_;
  std::vector<bool> admitted_;
  /// All notices so far, for the ranks that have yet to call.
  std::string backlog_;
  std::string address_;
};

}  // namespace levin::internal
