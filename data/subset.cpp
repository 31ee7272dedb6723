#include <levin/core/internal/seeds.h>
#include <levin/core/internal/text.h>
#include <levin/core/messages.h>
#include <levin/data/internal/samples.h>
#include <levin/data/subset.h>

#include <algorithm>
#include <cmath>

namespace levin {
namespace {

// Nothing if the lengths do not divide `size` samples.
std::optional<std::vector<int64_t>> split_counts(const std::vector<SplitLength>& lengths, int64_t size) {
  if (lengths.empty()) return std::nullopt;
  const bool by_fraction = std::holds_alternative<double>(lengths.front());
  std::vector<int64_t> counts(lengths.size());
  double fractions = 0;
  int64_t left = size;
  for (size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i].index() != lengths.front().index()) return std::nullopt;
    if (by_fraction) {
      const double fraction = std::get<double>(lengths[i]);
      if (!(fraction >= 0 && fraction <= 1)) return std::nullopt;
      fractions += fraction;
      counts[i] = std::min(left, static_cast<int64_t>(fraction * static_cast<double>(size)));
    } else {
      counts[i] = std::get<int64_t>(lengths[i]);
      if (counts[i] < 0 || counts[i] > left) return std::nullopt;
    }
    left -= counts[i];
  }
  if (by_fraction ? std::abs(fractions - 1) > 1e-6 : left != 0) return std::nullopt;
  for (size_t i = 0; left > 0; ++i, --left) ++counts[i % counts.size()];
  return counts;
}

}  // namespace

Subset::Subset(const SharedDataset& dataset, std::vector<int64_t> indices)
    : dataset_(dataset.pointer()), indices_(std::move(indices)) {
  internal::check_indices(indices_, dataset_->size(), "A Subset");
}

Batch Subset::get(int64_t index) const {
  internal::check_indices(index, size(), "A call of Subset::get");
  return dataset_->get(indices_[index]);
}

Batch Subset::get_batch(c10::IntArrayRef indices) const {
  internal::check_indices(indices, size(), "A call of Subset::get_batch");
  std::vector<int64_t> mapped(indices.size());
  std::ranges::transform(indices, mapped.begin(), [&](int64_t index) { return indices_[index]; });
  return dataset_->get_batch(mapped);
}

std::vector<std::shared_ptr<Subset>> random_split(const SharedDataset& dataset,
                                                  const std::vector<SplitLength>& lengths,
                                                  const RandomSplitOptions& options) {
  const int64_t size = dataset.pointer()->size();
  const auto counts = split_counts(lengths, size);
  if (!counts) {
    std::vector<std::string> shown(lengths.size());
    std::ranges::transform(lengths, shown.begin(), [](const SplitLength& length) {
      return std::visit([](auto number) { return internal::str(number); }, length);
    });
    internal::misconfigured("random_split got lengths={", internal::join(shown),
                            "}. Give counts that add up to the data set's ", size,
                            " samples, or fractions that add up to 1.");
  }
  const uint64_t seed = options.seed.value_or(internal::chosen_seed().value_or(0));
  const std::vector<int64_t> order = internal::shuffled_indices(size, internal::mix_seed({seed}));
  std::vector<std::shared_ptr<Subset>> parts;
  parts.reserve(counts->size());
  auto first = order.begin();
  for (const int64_t count : *counts) {
    if (count == 0) rank_zero_warn(internal::str("Part ", parts.size(), " of a random_split is empty."));
    parts.push_back(std::make_shared<Subset>(dataset, std::vector<int64_t>(first, first + count)));
    first += count;
  }
  return parts;
}

}  // namespace levin
