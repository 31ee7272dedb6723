#include <levin/core/internal/text.h>
#include <levin/plugins/training_type/internal/ddp/step_exchange.h>

#include <algorithm>
#include <cstring>

namespace levin::internal {
namespace {

/// Each holds buckets as large as its parameters.
constexpr size_t kMostSelections = 4;

/// Starts an exchange on the host, so that reading its rows never waits for a device.
torch::Tensor gather_statuses(const RankStatus& own, const std::vector<uint8_t>& flags,
                              GroupCollectives& ranks) {
  const torch::Tensor row = torch::empty({static_cast<int64_t>(sizeof(own) + flags.size())}, torch::kByte);
  std::memcpy(row.data_ptr(), &own, sizeof(own));
  std::ranges::copy(flags, row.data_ptr<uint8_t>() + sizeof(own));
  torch::Tensor rows = torch::empty({ranks.world_size(), row.numel()}, torch::kByte);
  ranks.host_transport().all_gather(row, rows);
  return rows;
}

/// Also finds the lowest rank that has batches ahead, or else 0.
RankStatus merge_statuses(const torch::Tensor& rows, int& first_with_data) {
  RankStatus merged;
  first_with_data = 0;
  for (int rank = 0; rank < rows.size(0); ++rank) {
    RankStatus status;
    std::memcpy(&status, rows.const_data_ptr<uint8_t>() + rank * rows.size(1), sizeof(status));
    if (merged.most_batches == 0 && status.most_batches > 0) first_with_data = rank;
    if (rank == 0) merged = status;
    if (rank > 0) merged.merge(status);
  }
  return merged;
}

}  // namespace

RankStatus reduce_statuses(const RankStatus& own, GroupCollectives& ranks, int& first_with_data) {
  const torch::Tensor rows = gather_statuses(own, {}, ranks);
  ranks.host_transport().finish();
  return merge_statuses(rows, first_with_data);
}

StepExchange::StepExchange(const torch::nn::Module& module, const DDPOptions& options,
                           GroupCollectives& ranks)
    : options_(options),
      ranks_(ranks),
      parameters_(distinct_parameters(module)),
      pending_(parameters_.tensors.size()) {
  if (options.broadcast_buffers) buffers_ = distinct_buffers(module).tensors;
}

void StepExchange::before_backward(const BackwardPass& pass) {
  for (size_t i = 0; i < pending_.size(); ++i) {
    if (parameters_.tensors[i].requires_grad()) pending_[i] = true;
  }
  if (!pass.sync) return;
  pass_ = pass;
  gradients_due_ = true;
  select(pending_);
  pending_.assign(pending_.size(), false);
  const Selection& selection = selections_.front();

  // Unless parameters may go unused, a loss promises all gradients, and the statuses can go ahead.
  if (!options_.find_unused_parameters) {
    rows_ = gather_statuses(
        pass.status,
        pass.has_loss ? std::vector<uint8_t>(selection.indices.size(), 1) : which_have_gradients(), ranks_);
  }
  if (selection.reducer && options_.overlap_with_backward) selection.reducer->follow_backward();
}

void StepExchange::reduce_gradients() {
  if (!std::exchange(gradients_due_, false)) return;
  const Selection& selection = selections_.front();
  const std::vector<uint8_t> has_gradient = which_have_gradients();
  if (selection.reducer) selection.reducer->flush();
  if (options_.find_unused_parameters) rows_ = gather_statuses(pass_.status, has_gradient, ranks_);
  // Not before backward, in which an activation checkpoint updates running statistics again.
  const PackedBroadcast buffers(buffers_, buffer_source_, ranks_);
  ranks_.root_transport().finish();
  ranks_.host_transport().finish();

  buffers.unpack();
  for (size_t i = 0; i < has_gradient.size(); ++i) {
    if (has_gradient[i] != 0) continue;
    if (pass_.has_loss && !options_.find_unused_parameters) refuse_unused(has_gradient);
    // As in one process, where the optimizer would leave it alone.
    if (!rows_.select(1, static_cast<int64_t>(sizeof(RankStatus) + i)).any().item<bool>())
      parameters_.tensors[selection.indices[i]].mutable_grad().reset();
  }
}

RankStatus StepExchange::finish() {
  if (!std::exchange(gradients_due_, false)) return merge_statuses(rows_, buffer_source_);
  broadcast_tensors(buffers_, buffer_source_, ranks_);
  return all_reduce_status(pass_.status);
}

RankStatus StepExchange::all_reduce_status(const RankStatus& own) {
  return reduce_statuses(own, ranks_, buffer_source_);
}

void StepExchange::select(const std::vector<bool>& members) {
  if (const auto known = std::ranges::find(selections_, members, &Selection::members);
      known != selections_.end()) {
    selections_.splice(selections_.begin(), selections_, known);
    return;
  }
  if (selections_.size() == kMostSelections) selections_.pop_back();
  Selection selection{members};
  NamedTensors chosen;
  std::vector<torch::Tensor> toggled_off;
  for (size_t i = 0; i < members.size(); ++i) {
    if (!members[i]) continue;
    const torch::Tensor& parameter = parameters_.tensors[i];
    if (parameter.device() != ranks_.root()) {
      misconfigured("ddp needs every parameter on ", ranks_.root(), ", but '", parameters_.names[i],
                    "' is on ", parameter.device(), ".");
    }
    selection.indices.push_back(i);
    chosen.names.push_back(parameters_.names[i]);
    chosen.tensors.push_back(parameter);
    if (!parameter.requires_grad()) toggled_off.push_back(parameter);
  }
  if (!chosen.tensors.empty()) {
    const auto send = [this](const torch::Tensor& bucket) {
      const bool compress = options_.gradient_compression && bucket.element_size() > 2;
      ranks_.root_transport().all_reduce(bucket, ReduceOp::mean,
                                         compress ? *options_.gradient_compression : bucket.scalar_type());
    };
    const auto bucket_bytes = static_cast<int64_t>(options_.bucket_cap_mb * (1 << 20));
    for (const torch::Tensor& parameter : toggled_off) parameter.set_requires_grad(true);
    selection.reducer = std::make_unique<BucketReducer>(chosen.tensors, chosen.names, bucket_bytes, send);
    for (const torch::Tensor& parameter : toggled_off) parameter.set_requires_grad(false);
  }
  selections_.push_front(std::move(selection));
}

std::vector<uint8_t> StepExchange::which_have_gradients() const {
  const std::vector<size_t>& indices = selections_.front().indices;
  std::vector<uint8_t> flags(indices.size());
  std::ranges::transform(indices, flags.begin(),
                         [&](size_t i) { return parameters_.tensors[i].grad().defined(); });
  return flags;
}

void StepExchange::refuse_unused(const std::vector<uint8_t>& has_gradient) const {
  std::vector<std::string> names;
  for (size_t i = 0; i < has_gradient.size(); ++i) {
    if (has_gradient[i] == 0) names.push_back(parameters_.names[selections_.front().indices[i]]);
  }
  misconfigured("The loss on rank ", ranks_.global_rank(),
                " does not depend on these parameters: ", list_names(names),
                ". If that is intended, set find_unused_parameters=true, or freeze them.");
}

}  // namespace levin::internal
