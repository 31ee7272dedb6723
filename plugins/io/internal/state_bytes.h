#pragma once

#include <levin/core/state.h>
#include <levin/plugins/io/internal/pickle/pickle_reader.h>
#include <levin/plugins/io/internal/pickle/pickle_writer.h>
#include <levin/plugins/io/internal/tensor_bytes.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>

// A State as a message between ranks: no checksums, and none of the size limits of files.
namespace levin::internal {

/// Gives the message piece by piece, and copies at most one tensor at a time.
class StateEncoder {
 public:
  explicit StateEncoder(const State& state);
  StateEncoder(const StateEncoder&) = delete;
  StateEncoder& operator=(const StateEncoder&) = delete;

  size_t size() const { return size_; }
  /// Fills `piece` with the next bytes, as far as there are any.
  void read(std::span<char> piece);

 private:
  Pickled pickled_;
  size_t size_ = 0;
  size_t next_tensor_ = 0;
  std::optional<HostBytes> tensor_;
  std::string_view unread_;
};

/// Takes the message piece by piece, straight into the tensors of the result.
class StateDecoder {
 public:
  StateDecoder() = default;
  StateDecoder(const StateDecoder&) = delete;
  StateDecoder& operator=(const StateDecoder&) = delete;

  /// Ignores what follows the message's end.
  void write(std::string_view piece);
  /// Once all is written. Tensors are on the CPU, contiguous, and own their memory.
  State take() { return std::move(unpickled_.value().state); }

 private:
  /// Chooses where the next bytes go. False at the end.
  bool advance();

  uint64_t pickle_size_ = 0;
  std::string pickle_;
  std::optional<Unpickled> unpickled_;
  size_t next_storage_ = 0;
  std::span<char> unwritten_{reinterpret_cast<char*>(&pickle_size_), sizeof(pickle_size_)};
};

/// The whole message at once.
std::string state_to_bytes(const State& state);
State state_from_bytes(std::string_view bytes);

}  // namespace levin::internal
