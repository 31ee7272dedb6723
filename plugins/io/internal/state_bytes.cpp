#include <levin/plugins/io/internal/state_bytes.h>

namespace levin::internal {

// The pickle's size, the pickle, and then each storage's bytes in the order of their keys.
StateEncoder::StateEncoder(const State& state) : pickled_(write_pickle(state)) {
  const uint64_t pickle_size = pickled_.bytes.size();
  pickled_.bytes.insert(0, reinterpret_cast<const char*>(&pickle_size), sizeof(pickle_size));
  unread_ = pickled_.bytes;
  size_ = unread_.size();
  for (const torch::Tensor& tensor : pickled_.tensors)
    size_ += checked_bytes(tensor.sizes(), tensor.scalar_type());
}

void StateEncoder::read(std::span<char> piece) {
  while (!piece.empty() && (!unread_.empty() || next_tensor_ < pickled_.tensors.size())) {
    if (unread_.empty()) unread_ = tensor_.emplace(pickled_.tensors[next_tensor_++]).view();
    const size_t count = unread_.copy(piece.data(), piece.size());
    unread_.remove_prefix(count);
    piece = piece.subspan(count);
  }
}

void StateDecoder::write(std::string_view piece) {
  while (unwritten_.empty() ? advance() : !piece.empty()) {
    const size_t count = piece.copy(unwritten_.data(), unwritten_.size());
    piece.remove_prefix(count);
    unwritten_ = unwritten_.subspan(count);
  }
}

bool StateDecoder::advance() {
  if (unpickled_) {
    if (next_storage_ == unpickled_->storages.size()) return false;
    unwritten_ = allocate_storage(unpickled_->storages.at(std::to_string(next_storage_++)).storage);
  } else if (pickle_.empty()) {
    pickle_.resize(pickle_size_);
    unwritten_ = pickle_;
  } else {
    constexpr uint64_t kAny = uint64_t{1} << 60;
    constexpr FileLimits kLimits = {.instructions = UINT32_MAX / 4,
                                    .logical_bytes = kAny,
                                    .tensors = kAny,
                                    .text_bytes = kAny,
                                    .values = kAny};
    ByteCursor input(pickle_, "A message from another rank");
    unpickled_ = read_pickle(input, kLimits);
  }
  return true;
}

std::string state_to_bytes(const State& state) {
  StateEncoder encoder(state);
  std::string bytes(encoder.size(), '\0');
  encoder.read(bytes);
  return bytes;
}

State state_from_bytes(std::string_view bytes) {
  StateDecoder decoder;
  decoder.write(bytes);
  return decoder.take();
}

}  // namespace levin::internal
