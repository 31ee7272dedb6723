#pragma once

#include <levin/plugins/training_type/internal/control/watchdog.h>
#include <levin/plugins/training_type/internal/transport/transport.h>

#include <array>
#include <cstring>
#include <string_view>
#include <type_traits>
#include <unordered_map>

namespace levin::internal {

/// Finds ranks that make different calls, before a transport can mix their data. Each call begins with
/// an exchange of headers on the host: a hash of the call, and a short note of the caller's.
///
/// A rank need not wait for the headers if its call is the one that followed the previous call last
/// time. All ranks have the same history, so those that go ahead make the same call, and one that
/// deviates waits, sends nothing, and ends the group. Repeating steps thus never wait before they send.
class CallCheck {
 public:
  struct Header {
    uint64_t signature = 0;
    std::array<std::byte, 56> note{};
  };

  /// All ranks' notes. They can be read once the host's transport has finished.
  class Notes {
   public:
    Notes() = default;
    explicit Notes(torch::Tensor headers) : headers_(std::move(headers)) {}

    const Header& header(int rank) const {
      return static_cast<const Header*>(headers_.const_data_ptr())[rank];
    }
    template <class Note>
    Note of(int rank) const {
      Note note;
      std::memcpy(static_cast<void*>(&note), header(rank).note.data(), sizeof(note));
      return note;
    }

   private:
    torch::Tensor headers_;
  };

  /// `detail` is whatever else the ranks must agree on.
  template <class Note>
  Notes begin(Watchdog& watchdog, Transport& host, std::string_view call, const Note& note, uint64_t detail) {
    static_assert(std::is_trivially_copyable_v<Note> && sizeof(Note) <= sizeof(Header::note));
    Header header{.signature = detail};
    std::memcpy(header.note.data(), &note, sizeof(note));
    return send(watchdog, host, call, header);
  }

  /// Finishes the host's transport. Throws if the ranks' last calls differ.
  void finish(Watchdog& watchdog, Transport& host) const;

 private:
  Notes send(Watchdog& watchdog, Transport& host, std::string_view call, Header header);

  Notes last_;
  uint64_t last_signature_ = 0;
  std::unordered_map<uint64_t, uint64_t> successors_;
};

}  // namespace levin::internal
