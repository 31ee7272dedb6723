#pragma once

#include <levin/core/batch.h>
#include <levin/core/named_only.h>
#include <levin/core/state.h>
#include <levin/data/data_loader.h>

#include <memory>
#include <optional>
#include <vector>

namespace levin::internal {

/// Chooses one pass over a DataLoader. Its batches are a function of these fields alone.
struct PassOptions {
  NamedOnly _ = {};
  int64_t epoch = 0;
  /// Begins after this many of the shard's batches.
  int64_t first_batch = 0;
  /// Ignores `shuffle`.
  bool keep_order = false;
  /// With `first_batch`, for iterable data that has no `source_state` and was not left there by the
  /// previous pass: whether to read and drop the earlier batches, or just go on counting from there.
  bool replay = true;
  /// Keys the order and the random draws, unless the loader has a seed of its own.
  uint64_t seed = 0;
  Shard shard = {};
  /// What `BatchStream::state_dict` returned at `first_batch`.
  State source_state = {};
};

/// A pass in progress. Dropping it early is safe, and iterable data then keeps what was read ahead
/// for a pass that opens at the same place.
class BatchStream {
 public:
  virtual ~BatchStream() = default;

  /// Nothing at the end. Throws what the data set threw, on whichever thread.
  virtual std::optional<Batch> next() = 0;
  /// How many more batches `next` will return, counting no further than `at_most`. Data of unknown
  /// length is read ahead to find out.
  virtual int64_t available(int64_t at_most) = 0;
  /// The batch that `next` will return, with the very same tensors.
  virtual std::optional<Batch> peek() = 0;
  /// The data set's indices of the batch that `next` last returned. Empty for iterable data.
  virtual std::vector<int64_t> indices() const = 0;
  /// What resumes iterable data just after the batch that `next` last returned; else None.
  virtual State state_dict() const = 0;
};

/// A dict of what decides which samples make up each batch, beside the PassOptions.
State describe_loading(const DataLoader& loader, bool keep_order);

/// Starts a pass. Once the stream is destroyed, no thread is reading the data set. Iterable data has
/// one position, so there a new pass ends the previous one.
std::unique_ptr<BatchStream> open_pass(const DataLoader& loader, const PassOptions& options);

}  // namespace levin::internal
