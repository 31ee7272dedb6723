#pragma once

#include <levin/data/internal/batch_stream.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace levin::internal {

/// What a DataLoader is a handle to. A stream keeps its source alive.
class BatchSource : public std::enable_shared_from_this<BatchSource> {
 public:
  virtual ~BatchSource() = default;

  virtual std::optional<int64_t> size(const Shard& shard) = 0;
  /// See `describe_loading`.
  virtual State describe(bool keep_order) = 0;
  /// `lap` tells apart the passes that a cycled loader makes in one epoch.
  virtual std::unique_ptr<BatchStream> open(const PassOptions& options, uint64_t lap) = 0;
};

std::shared_ptr<BatchSource> make_indexed_source(std::shared_ptr<const Dataset> dataset,
                                                 DataLoaderOptions options);
std::shared_ptr<BatchSource> make_iterable_source(std::shared_ptr<IterableDataset> dataset,
                                                  DataLoaderOptions options);
/// `structure` is a list or dict with an entry for each member.
std::shared_ptr<BatchSource> make_combined_source(std::vector<std::shared_ptr<BatchSource>> members,
                                                  Batch structure, CombineMode mode);

}  // namespace levin::internal
