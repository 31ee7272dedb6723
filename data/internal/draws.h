#pragma once

#include <levin/core/internal/dispatch/generators.h>

#include <c10/util/ArrayRef.h>

#include <optional>

namespace levin::internal {

/// While it lives, this thread's random draws on the CPU come from a generator of its own, which is
/// seeded only if something draws.
class DrawScope final : public HostGeneratorScope {
 public:
  /// `sample_keys` is borrowed, and holds a key for each sample of the batch that is being read.
  explicit DrawScope(uint64_t key, c10::ArrayRef<uint64_t> sample_keys = {});

  /// The innermost scope of this thread, or null.
  static DrawScope* current();

  uint64_t key() const { return key_; }
  /// Later draws start afresh from `key`.
  void rekey(uint64_t key);
  /// Hands the sample keys to the first caller that reads `count` samples. Others get none, so a
  /// data set that reads a sample twice gets new draws the second time.
  c10::ArrayRef<uint64_t> claim_sample_keys(size_t count);
  const at::Generator& generator() override;

 private:
  uint64_t key_;
  c10::ArrayRef<uint64_t> sample_keys_;
  bool seeded_ = false;
  std::optional<at::Generator> generator_;
};

}  // namespace levin::internal
