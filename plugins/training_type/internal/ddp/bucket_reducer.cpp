#include <levin/core/internal/text.h>
#include <levin/plugins/training_type/internal/ddp/bucket_reducer.h>

#include <torch/csrc/autograd/utils/lambda_post_hook.h>
#include <torch/csrc/distributed/c10d/reducer.hpp>
#include <torch/version.h>

#include <algorithm>
#include <numeric>

namespace levin::internal {
namespace {

/// Tells the Reducer at once that a bucket is done. Its own wait could not be interrupted, and it
/// has nothing to copy back, since the gradients are views of the buckets.
class SendingHook final : public c10d::CommHookInterface {
 public:
  explicit SendingHook(BucketReducer::Send send) : send_(std::move(send)) {}

  c10::intrusive_ptr<c10::ivalue::Future> runHook(c10d::GradBucket& bucket) override {
    send_(bucket.getBuffer());
    auto done = c10::make_intrusive<c10::ivalue::Future>(c10::TensorType::get());
    done->markCompleted(bucket.getBuffer());
    return done;
  }
  at::Tensor parseHookResult(const c10::IValue& result) override { return result.toTensor(); }

 private:
  BucketReducer::Send send_;
};

std::vector<std::vector<size_t>> assign_buckets(const std::vector<torch::Tensor>& parameters,
                                                int64_t bucket_bytes) {
  // The first layers' bucket is sent when backward has ended and nothing hides it, so it is small.
  const auto first_bytes = std::min<int64_t>(bucket_bytes, c10d::kDefaultFirstBucketBytes);
  auto buckets = std::get<0>(c10d::compute_bucket_assignment_by_size(
      parameters, {static_cast<size_t>(first_bytes), static_cast<size_t>(bucket_bytes)}));
  std::ranges::reverse(buckets);
  return buckets;
}

}  // namespace

/// Marks parameters as ready through hooks of its own. The Reducer's would record their order for
/// new contents of the buckets, and could not complete a pass that leaves parameters out without a further
/// exchange.
class BucketReducer::Engine final : public c10d::Reducer {
 public:
  Engine(const std::vector<torch::Tensor>& parameters, std::vector<std::string> names, int64_t bucket_bytes)
      : Reducer(parameters, assign_buckets(parameters, bucket_bytes),
                // The hook does all the communicating, so the group is only a formality.
                c10::make_intrusive<c10d::ProcessGroup>(/*rank=*/0, /*size=*/1),
                /*expect_sparse_gradients=*/{}, bucket_bytes, /*find_unused_parameters=*/false,
                /*gradient_as_bucket_view=*/true, /*param_names=*/{}, bucket_bytes,
                /*skip_all_reduce_unused_params=*/false, /*use_python_reducer=*/false
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR > 10
                ,
                /*bucket_bytes_cap_list=*/{}
#endif
                ),
        names_(std::move(names)) {
    remove_autograd_hooks();
    for (size_t index = 0; index < params_.size(); ++index) {
      const auto& accumulator = grad_accumulators_[index];
      auto hook = std::make_unique<torch::autograd::utils::LambdaPostHook>(
          [this, index](const auto& outputs, const auto&) {
            if (following_) mark(index);
            return outputs;
          });
      hooks_.emplace_back(accumulator->add_post_hook(std::move(hook)), accumulator);
    }
  }

  void follow_backward() {
    marked_.assign(params_.size(), false);
    arrivals_.clear();
    prepare_for_backward({});
    following_ = true;
  }

  void flush() {
    if (!following_) follow_backward();
    if (!std::ranges::all_of(marked_, std::identity())) {
      // The Reducer finishes from within a backward pass, so it gets a tiny one.
      const torch::Tensor pretext = torch::zeros({}, torch::requires_grad());
      pretext.register_hook([this](const torch::Tensor&) {
        for (size_t index = 0; index < marked_.size(); ++index) {
          if (!marked_[index]) mark(index);
        }
      });
      pretext.backward();
    }
    following_ = false;
  }

  std::vector<int64_t> filling_order() const {
    std::vector<size_t> last_arrival(buckets_.size());
    for (size_t i = 0; i < arrivals_.size(); ++i)
      last_arrival[variable_locators_[arrivals_[i]].bucket_index] = i;
    std::vector<int64_t> order(buckets_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int64_t bucket) { return last_arrival[static_cast<size_t>(bucket)]; });
    return order;
  }

  void reorder(std::span<const int64_t> order) {
    std::vector<std::vector<size_t>> contents;
    contents.reserve(order.size());
    for (const int64_t bucket : order)
      contents.push_back(buckets_.at(static_cast<size_t>(bucket)).variable_indices);
    initialize_buckets(std::move(contents));
  }

 private:
  void mark(size_t index) {
    const std::scoped_lock lock(mutex_);
    if (marked_[index]) {
      misconfigured(
          "The parameter '", names_[index],
          "' got a second gradient after its first was sent to the other "
          "ranks. To run several backward passes as one, use a DDPPlugin with overlap_with_backward=false.");
    }
    marked_[index] = true;
    arrivals_.push_back(index);
    torch::Tensor& gradient = params_[index].mutable_grad();
    if (gradient.defined() && gradient.is_sparse()) gradient = gradient.to_dense();
    mark_variable_ready(index);
  }

  std::vector<std::string> names_;
  std::vector<bool> marked_;
  std::vector<size_t> arrivals_;
  bool following_ = false;
};

BucketReducer::BucketReducer(std::vector<torch::Tensor> parameters, std::vector<std::string> names,
                             int64_t bucket_bytes, Send send) {
  // Autograd must not know the gradients as views: LibTorch's zero_grad refuses those.
  const at::AutoDispatchBelowADInplaceOrView untracked;
  engine_ = std::make_unique<Engine>(parameters, std::move(names), bucket_bytes);
  engine_->register_comm_hook(std::make_unique<SendingHook>(std::move(send)));
}

BucketReducer::~BucketReducer() = default;

void BucketReducer::follow_backward() { engine_->follow_backward(); }

void BucketReducer::flush() { engine_->flush(); }

std::vector<int64_t> BucketReducer::filling_order() const { return engine_->filling_order(); }

void BucketReducer::reorder(std::span<const int64_t> order) {
  if (std::ranges::is_sorted(order)) return;
  const at::AutoDispatchBelowADInplaceOrView untracked;
  engine_->reorder(order);
}

}  // namespace levin::internal
