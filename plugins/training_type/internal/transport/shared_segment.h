#pragma once

#include <levin/plugins/training_type/internal/control/watchdog.h>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace levin::internal {

/// Memory that all ranks have mapped, in which they exchange data round by round: each fills its
/// `outbox`, all `meet`, and each reads any rank's `inbox`. The memory has no name in any file system,
/// so it goes with the last rank, however that ends.
class SharedSegment {
 public:
  static constexpr size_t kBoxBytes = size_t{1} << 20;

  /// All ranks must call. Null on all of them unless every one could map it.
  static std::unique_ptr<SharedSegment> create(Watchdog& watchdog);
  SharedSegment(const SharedSegment&) = delete;
  SharedSegment& operator=(const SharedSegment&) = delete;
  ~SharedSegment();

  std::byte* outbox() const { return box(round_ + 1, watchdog_.rank()); }
  /// Waits for all ranks. Loses the group unless they all give the same `purpose`.
  void meet(uint64_t purpose);
  /// Holds what `rank` sent until the next `meet`.
  std::byte* inbox(int rank) const { return box(round_, rank); }

 private:
  SharedSegment(Watchdog& watchdog, std::byte* memory) : watchdog_(watchdog), memory_(memory) {}

  /// Each rank has two, used in turn: whoever fills one again has met all its readers since.
  std::byte* box(uint64_t round, int rank) const;
  void wait_for_all();

  Watchdog& watchdog_;
  std::byte* memory_;
  uint64_t round_ = 0;
};

}  // namespace levin::internal
