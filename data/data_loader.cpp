#include <levin/core/internal/seeds.h>
#include <levin/core/internal/text.h>
#include <levin/data/data_loader.h>
#include <levin/data/internal/batch_source.h>

#include <atomic>

namespace levin {
namespace {

void check_loader_range(const char* name, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most) {
    internal::misconfigured("DataLoader got ", name, "=", value, ". Choose from ", least, " to ", most, ".");
  }
}

DataLoaderOptions checked_loader_options(DataLoaderOptions options) {
  if (options.batch_size < 1) {
    internal::misconfigured("DataLoader got batch_size=", options.batch_size, ". It must be 1 or more.");
  }
  check_loader_range("num_workers", options.num_workers, 0, 1024);
  check_loader_range("prefetch_factor", options.prefetch_factor, 1, 1024);
  return options;
}

template <class T>
std::shared_ptr<T> checked_dataset(std::shared_ptr<T> dataset) {
  if (!dataset) internal::misconfigured("DataLoader got a null pointer in place of a data set.");
  return dataset;
}

void check_shard(const Shard& shard) {
  if (shard.rank < 0 || shard.rank >= shard.world_size) {
    internal::misconfigured("A Shard has rank=", shard.rank, " and world_size=", shard.world_size,
                            ". The rank must be at least 0 and below the world size.");
  }
}

}  // namespace

struct DataLoader::Shared {
  std::shared_ptr<internal::BatchSource> source;
  // These are for range-for.
  std::atomic<int64_t> epoch = 0;
  Shard shard;
  std::optional<uint64_t> shard_seed;
};

std::shared_ptr<DataLoader::Shared> DataLoader::share(std::shared_ptr<internal::BatchSource> source) {
  auto shared = std::make_shared<Shared>();
  shared->source = std::move(source);
  return shared;
}

DataLoader::DataLoader(std::shared_ptr<const Dataset> dataset, DataLoaderOptions options)
    : shared_(share(internal::make_indexed_source(checked_dataset(std::move(dataset)),
                                                  checked_loader_options(std::move(options))))) {}

DataLoader::DataLoader(std::shared_ptr<IterableDataset> dataset, DataLoaderOptions options)
    : shared_(share(internal::make_iterable_source(checked_dataset(std::move(dataset)),
                                                   checked_loader_options(std::move(options))))) {}

DataLoader DataLoader::list(const std::vector<DataLoader>& members, CombineMode mode) {
  std::vector<std::shared_ptr<internal::BatchSource>> sources;
  sources.reserve(members.size());
  for (const DataLoader& member : members) sources.push_back(member.shared_->source);
  return DataLoader(share(internal::make_combined_source(std::move(sources), Batch::list({}), mode)));
}

DataLoader DataLoader::dict(const std::vector<std::pair<std::string, DataLoader>>& members,
                            CombineMode mode) {
  std::vector<std::shared_ptr<internal::BatchSource>> sources;
  sources.reserve(members.size());
  Batch structure;
  for (const auto& [name, member] : members) {
    if (structure.contains(name))
      internal::misconfigured("DataLoader::dict got the name '", name, "' twice.");
    structure.set(name, {});
    sources.push_back(member.shared_->source);
  }
  return DataLoader(share(internal::make_combined_source(std::move(sources), structure, mode)));
}

std::optional<int64_t> DataLoader::size(const Shard& shard) const {
  check_shard(shard);
  return shared_->source->size(shard);
}

struct internal::LoaderAccess {
  static BatchSource& source_of(const DataLoader& loader) { return *loader.shared_->source; }
};

State internal::describe_loading(const DataLoader& loader, bool keep_order) {
  return LoaderAccess::source_of(loader).describe(keep_order);
}

std::unique_ptr<internal::BatchStream> internal::open_pass(const DataLoader& loader,
                                                           const PassOptions& options) {
  return LoaderAccess::source_of(loader).open(options, 0);
}

DataLoader::Iterator::Iterator(std::unique_ptr<internal::BatchStream> stream)
    : stream_(std::move(stream)), batch_(stream_->next()) {}
DataLoader::Iterator::Iterator(Iterator&&) noexcept = default;
DataLoader::Iterator& DataLoader::Iterator::operator=(Iterator&&) noexcept = default;
DataLoader::Iterator::~Iterator() = default;

DataLoader::Iterator& DataLoader::Iterator::operator++() {
  batch_ = stream_->next();
  return *this;
}

DataLoader::Iterator DataLoader::begin() const {
  return Iterator(internal::open_pass(*this, {.epoch = shared_->epoch++,
                                              .seed = shared_->shard_seed.value_or(internal::current_seed()),
                                              .shard = shared_->shard}));
}

void DataLoader::set_epoch(int64_t epoch) { shared_->epoch = epoch; }

void DataLoader::set_shard(const Shard& shard, std::optional<uint64_t> seed) {
  check_shard(shard);
  shared_->shard = shard;
  shared_->shard_seed = seed;
}

}  // namespace levin
