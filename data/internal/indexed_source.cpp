#include <levin/core/internal/text.h>
#include <levin/data/internal/batch_source.h>
#include <levin/data/internal/draws.h>
#include <levin/data/internal/pass_layout.h>
#include <levin/data/internal/pinning.h>
#include <levin/data/internal/read_ahead.h>
#include <levin/data/internal/samples.h>
#include <levin/data/sampler.h>
#include <levin/data/subset.h>
#include <levin/data/tensor_dataset.h>

#include <algorithm>
#include <unordered_map>

namespace levin::internal {
namespace {

// Whether reading a batch runs none of the user's code, and so draws no random numbers.
bool only_gathers(const Dataset& dataset) {
  if (const auto* subset = dynamic_cast<const Subset*>(&dataset)) return only_gathers(*subset->dataset());
  return dynamic_cast<const TensorDataset*>(&dataset) != nullptr;
}

struct IndexedSource final : BatchSource {
  IndexedSource(std::shared_ptr<const Dataset> data, DataLoaderOptions loader_options)
      : dataset(std::move(data)),
        options(std::move(loader_options)),
        may_draw(options.collate_fn || !only_gathers(*dataset)),
        workers(options.num_workers, options.prefetch_factor) {}

  int64_t dataset_size() const {
    const int64_t samples = dataset->size();
    if (samples < 0) misconfigured("A data set's size() returned ", samples, ".");
    return samples;
  }
  PassLayout layout(const Shard& shard) const { return {options.batch_size, options.drop_last, shard}; }

  std::optional<int64_t> size(const Shard& shard) override {
    return layout(shard).batches(options.sampler ? options.sampler->size(dataset_size()) : dataset_size());
  }
  State describe(bool keep_order) override {
    const bool shuffles = options.shuffle && !keep_order;
    return State::dict(
        {{"batch_size", options.batch_size},
         {"the number of samples", dataset_size()},
         {"shuffle", shuffles},
         {"the sampler's size", options.sampler ? State(options.sampler->size(dataset_size())) : State()},
         {"seed", shuffles || options.sampler ? State(options.seed) : State()}});
  }

  std::unique_ptr<BatchStream> open(const PassOptions& pass, uint64_t lap) override;

  const std::shared_ptr<const Dataset> dataset;
  const DataLoaderOptions options;
  const bool may_draw;
  Workers workers;
};

// An epoch's indices, for all ranks together.
class EpochOrder {
 public:
  EpochOrder(const IndexedSource& source, const PassOptions& pass, uint64_t key)
      : key_(key), length_(source.dataset_size()) {
    if (source.options.sampler) {
      sample(*source.options.sampler, pass.epoch);
      if (source.may_draw) count_repeats();
    } else if (source.options.shuffle && !pass.keep_order) {
      indices_ = shuffled_indices(length_, key);
    }
  }

  int64_t length() const { return length_; }
  int64_t index(int64_t position) const { return indices_.empty() ? position : indices_[position]; }
  // An index that a sampler picks again gets new draws, or oversampling would yield mere copies.
  uint64_t sample_key(int64_t position) const {
    return mix_seed(
        {key_, static_cast<uint64_t>(index(position)), repeats_.empty() ? 0 : repeats_[position]});
  }

 private:
  void sample(const Sampler& sampler, int64_t epoch) {
    const int64_t dataset_size = length_;
    const DrawScope draws(key_);
    indices_ = sampler.indices(dataset_size, epoch);
    length_ = sampler.size(dataset_size);
    if (std::ssize(indices_) != length_) {
      misconfigured("A sampler returned ", indices_.size(), " indices, but its size() is ", length_,
                    ". Override Sampler::size to match.");
    }
    check_indices(indices_, dataset_size, "A sampler's order");
  }

  void count_repeats() {
    std::unordered_map<int64_t, uint64_t> seen;
    repeats_.reserve(indices_.size());
    for (const int64_t chosen : indices_) repeats_.push_back(seen[chosen]++);
  }

  uint64_t key_;
  int64_t length_;
  std::vector<int64_t> indices_;  // Empty for the data set's own order.
  std::vector<uint64_t> repeats_;
};

class IndexedStream final : public BatchStream {
 public:
  IndexedStream(std::shared_ptr<IndexedSource> source, const PassOptions& pass, uint64_t lap)
      : source_(std::move(source)),
        order_(*source_, pass, pass_key(source_->options, pass, lap)),
        layout_(source_->layout(pass.shard)),
        first_(pass.first_batch),
        end_(std::max(first_, layout_.batches(order_.length()))),
        pin_for_(source_->options.pin_memory ? device_to_pin_for() : std::nullopt),
        ahead_([this](int64_t batch) { return ReadResult{.batch = pin(read(batch))}; }, source_->workers,
               first_, end_) {
    ahead_.resume();
  }

  std::optional<Batch> next() override { return ahead_.take().batch; }
  int64_t available(int64_t at_most) override { return std::min(at_most, end_ - ahead_.position()); }
  std::optional<Batch> peek() override { return ahead_.peek(); }
  std::vector<int64_t> indices() const override {
    return ahead_.position() > first_ ? indices_of(ahead_.position() - 1) : std::vector<int64_t>();
  }
  State state_dict() const override { return {}; }

 private:
  std::vector<int64_t> indices_of(int64_t batch) const {
    std::vector<int64_t> chosen;
    chosen.reserve(std::min(layout_.batch_size, order_.length()));
    for (int64_t row = 0; row < layout_.batch_size; ++row) {
      const int64_t position = layout_.position(batch, row);
      if (position >= order_.length()) break;
      chosen.push_back(order_.index(position));
    }
    return chosen;
  }

  Batch read(int64_t batch) const {
    const Dataset& dataset = *source_->dataset;
    const std::vector<int64_t> chosen = indices_of(batch);
    if (!source_->may_draw) return dataset.get_batch(chosen);
    std::vector<uint64_t> keys(chosen.size());
    for (int64_t row = 0; row < std::ssize(keys); ++row)
      keys[row] = order_.sample_key(layout_.position(batch, row));
    const DrawScope draws(mix_seed({keys.front()}), keys);
    const auto& collate_fn = source_->options.collate_fn;
    return collate_fn ? collate_fn(read_samples(dataset, chosen)) : dataset.get_batch(chosen);
  }

  Batch pin(Batch batch) const { return pin_for_ ? pin_batch(batch, *pin_for_) : std::move(batch); }

  std::shared_ptr<IndexedSource> source_;
  EpochOrder order_;
  PassLayout layout_;
  int64_t first_;
  int64_t end_;
  std::optional<torch::Device> pin_for_;
  ReadAhead ahead_;  // Last, so that its workers stop before the rest is destroyed.
};

std::unique_ptr<BatchStream> IndexedSource::open(const PassOptions& pass, uint64_t lap) {
  return std::make_unique<IndexedStream>(std::static_pointer_cast<IndexedSource>(shared_from_this()), pass,
                                         lap);
}

}  // namespace

std::shared_ptr<BatchSource> make_indexed_source(std::shared_ptr<const Dataset> dataset,
                                                 DataLoaderOptions options) {
  if (options.sampler && options.shuffle) {
    misconfigured("DataLoader got both a sampler and shuffle=true. Drop one: the sampler chooses the order.");
  }
  return std::make_shared<IndexedSource>(std::move(dataset), std::move(options));
}

}  // namespace levin::internal
