#include <levin/core/internal/text.h>
#include <levin/plugins/training_type/internal/dp/scatter_gather.h>

#include <algorithm>
#include <numeric>

namespace levin::internal {
namespace {

bool lists_one_value_a_row(const Batch& batch, int64_t rows) {
  return batch.is_list() && std::ssize(batch.values()) == rows &&
         std::ranges::all_of(batch.values(), &Batch::is_value);
}

Batch take_rows(const Batch& batch, int64_t rows, int64_t first, int64_t length) {
  if (batch.is_tensor()) {
    const torch::Tensor tensor = batch.tensor();
    if (tensor.dim() == 0 || tensor.size(0) != rows) return batch;
    return tensor.is_sparse() ? tensor.narrow_copy(0, first, length) : tensor.narrow(0, first, length);
  }
  if (batch.size() == 0) return batch;
  if (lists_one_value_a_row(batch, rows)) {
    const auto begin = batch.values().begin() + first;
    return Batch::list({begin, begin + length});
  }
  std::vector<Batch> items;
  items.reserve(batch.size());
  for (const Batch& item : batch.values()) items.push_back(take_rows(item, rows, first, length));
  return batch.with_values(std::move(items));
}

bool can_join(const Batch& one, const Batch& other) {
  if (one.is_tensor() && other.is_tensor()) {
    const torch::Tensor a = one.tensor();
    const torch::Tensor b = other.tensor();
    return a.dim() == b.dim() && (a.dim() == 0 || a.sizes().slice(1) == b.sizes().slice(1));
  }
  return one.is_tensor() == other.is_tensor() && one.is_value() == other.is_value() &&
         one.size() == other.size() && one.keys() == other.keys();
}

torch::Tensor gather_chunk_tensors(const std::vector<BatchChunk>& chunks) {
  const torch::Tensor first = chunks.front().batch.tensor();
  std::vector<torch::Tensor> tensors;
  std::vector<double> rows;
  tensors.reserve(chunks.size());
  rows.reserve(chunks.size());
  for (const BatchChunk& chunk : chunks) {
    tensors.push_back(chunk.batch.tensor().to(first.device()));
    rows.push_back(static_cast<double>(chunk.rows));
  }
  if (first.dim() > 0) return torch::cat(tensors);
  if (!first.is_floating_point()) return torch::stack(tensors);
  return weighted_mean(tensors, rows, first.device()).to(first.scalar_type());
}

}  // namespace

std::vector<BatchChunk> scatter_batch(const Batch& batch, size_t count) {
  const int64_t rows = batch.batch_size().value_or(1);
  const int64_t parts = std::min(rows, static_cast<int64_t>(count));
  if (parts <= 1) return {{batch, rows}};
  std::vector<BatchChunk> chunks;
  chunks.reserve(parts);
  for (int64_t part = 0, first = 0; part < parts; ++part) {
    const int64_t length = rows / parts + (part < rows % parts ? 1 : 0);
    chunks.push_back({take_rows(batch, rows, first, length), length});
    first += length;
  }
  return chunks;
}

Batch gather_batch(const std::vector<BatchChunk>& chunks) {
  const Batch& first = chunks.front().batch;
  if (chunks.size() == 1) return first;
  std::vector<Batch> items;
  if (std::ranges::all_of(
          chunks, [](const BatchChunk& chunk) { return lists_one_value_a_row(chunk.batch, chunk.rows); })) {
    for (const BatchChunk& chunk : chunks)
      items.insert(items.end(), chunk.batch.values().begin(), chunk.batch.values().end());
    return Batch::list(std::move(items));
  }
  for (const BatchChunk& chunk : chunks) {
    if (can_join(first, chunk.batch)) continue;
    misconfigured("The outputs of two devices cannot be joined: one holds ", first.describe(),
                  " where another holds ", chunk.batch.describe(),
                  ". Give them one structure, with samples along the first dimension.");
  }
  if (first.is_tensor()) return gather_chunk_tensors(chunks);
  if (first.size() == 0) return first;
  items.reserve(first.size());
  std::vector<BatchChunk> entries = chunks;
  for (size_t item = 0; item < first.size(); ++item) {
    for (size_t i = 0; i < chunks.size(); ++i) entries[i].batch = chunks[i].batch.at(item);
    items.push_back(gather_batch(entries));
  }
  return first.with_values(std::move(items));
}

torch::Tensor scalar_for(const torch::Tensor& value, torch::Device device) {
  const torch::Tensor scalar = value.dim() == 0 ? value : value.reshape({});
  // Operators take a scalar on the host as it is, whereas a copy would wait for the device.
  return scalar.is_cpu() ? scalar : scalar.to(device);
}

torch::Tensor weighted_mean(const std::vector<torch::Tensor>& values, const std::vector<double>& weights,
                            torch::Device device) {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  torch::Tensor mean;
  for (size_t i = 0; i < values.size(); ++i) {
    // A mean over nothing is NaN, which a weight of 0 would not remove.
    if (weights[i] == 0) continue;
    const torch::Tensor value = scalar_for(values[i], device);
    const torch::Tensor term =
        value.to(c10::promoteTypes(value.scalar_type(), torch::kFloat)) * (weights[i] / total);
    mean = mean.defined() ? mean + term : term;
  }
  return mean;
}

}  // namespace levin::internal
