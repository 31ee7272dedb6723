#include <levin/core/internal/device_copies.h>
#include <levin/core/internal/text.h>
#include <levin/data/collate.h>

#include <ATen/EmptyTensor.h>
#include <ATen/TensorIterator.h>

#include <algorithm>

namespace levin {
namespace {

bool collates_with(const Batch& first, const Batch& other) {
  if (first.is_tensor()) return other.is_tensor() && first.tensor().sizes() == other.tensor().sizes();
  if (first.is_list()) return other.is_list() && first.size() == other.size();
  if (first.is_dict()) return other.is_dict() && std::ranges::is_permutation(first.keys(), other.keys());
  return first.is_value() ? other.is_value() : other.is_none();
}

// Undefined unless every sample wraps a Number.
template <class Number, class Stored = Number>
torch::Tensor collate_numbers(const std::vector<Batch>& samples) {
  if (!std::ranges::all_of(samples, &Batch::holds<Number>)) return {};
  auto numbers = torch::empty({std::ssize(samples)}, c10::CppTypeToScalarType<Stored>::value);
  std::ranges::transform(samples, numbers.template mutable_data_ptr<Stored>(),
                         [](const Batch& sample) { return static_cast<Stored>(sample.as<Number>()); });
  return numbers;
}

Batch collate_values(const std::vector<Batch>& samples) {
  for (const auto attempt : {&collate_numbers<int64_t>, &collate_numbers<int, int64_t>,
                             &collate_numbers<size_t, int64_t>, &collate_numbers<uint8_t>,
                             &collate_numbers<float>, &collate_numbers<double>, &collate_numbers<bool>}) {
    if (torch::Tensor numbers = attempt(samples); numbers.defined()) return numbers;
  }
  return Batch::list(samples);
}

torch::Tensor stack_samples(const std::vector<torch::Tensor>& samples) {
  const torch::Tensor& first = samples.front();
  const auto is_like_first = [&](const torch::Tensor& sample) {
    return internal::is_plain_host_data(sample) && sample.dtype() == first.dtype();
  };
  if (!internal::SerialLoadingScope::is_active() ||
      first.numel() * std::ssize(samples) < at::internal::GRAIN_SIZE ||
      !std::ranges::all_of(samples, is_like_first)) {
    return torch::stack(samples);
  }
  at::DimVector shape(first.sizes());
  shape.insert(shape.begin(), std::ssize(samples));
  torch::Tensor stacked = at::detail::empty_cpu(shape, first.scalar_type());
  for (int64_t row = 0; row < std::ssize(samples); ++row)
    internal::copy_on_this_thread(stacked[row], samples[row]);
  return stacked;
}

// `parts` holds the same entry of each of `samples`, which are there for the error message.
Batch collate_parts(const std::vector<Batch>& parts, const std::vector<Batch>& samples) {
  const Batch& first = parts.front();
  for (size_t i = 1; i < parts.size(); ++i) {
    if (collates_with(first, parts[i])) continue;
    internal::misconfigured("Cannot collate ", first.describe(), " with ", parts[i].describe(),
                            ": sample 0 of the batch is ", samples[0].describe(), " and sample ", i, " is ",
                            samples[i].describe(), ". Give them one shape, or pad them in a collate_fn.");
  }
  if (first.is_none()) return {};
  if (first.is_value()) return collate_values(parts);
  if (first.is_tensor()) {
    std::vector<torch::Tensor> tensors(parts.size());
    std::ranges::transform(parts, tensors.begin(), &Batch::tensor);
    return stack_samples(tensors);
  }
  std::vector<Batch> entries(first.size());
  std::vector<Batch> column(parts.size());
  for (size_t entry = 0; entry < entries.size(); ++entry) {
    std::ranges::transform(parts, column.begin(), [&](const Batch& part) {
      return first.is_dict() ? part.at(first.keys()[entry]) : part.at(entry);
    });
    entries[entry] = collate_parts(column, samples);
  }
  return first.with_values(std::move(entries));
}

}  // namespace

Batch default_collate(const std::vector<Batch>& samples) {
  if (samples.empty()) internal::misconfigured("Cannot collate a batch of no samples.");
  return collate_parts(samples, samples);
}

}  // namespace levin
