#include <levin/core/internal/text.h>
#include <levin/core/messages.h>
#include <levin/plugins/training_type/internal/transport/transports.h>

#include <future>

namespace levin::internal {
namespace {

c10d::ReduceOp::RedOpType to_c10d(ReduceOp op) {
  if (op == ReduceOp::min) return c10d::ReduceOp::MIN;
  return op == ReduceOp::max ? c10d::ReduceOp::MAX : c10d::ReduceOp::SUM;
}

class BackendTransport final : public Transport {
 public:
  BackendTransport(c10::intrusive_ptr<c10d::Backend> backend, Watchdog& watchdog)
      : backend_(std::move(backend)), watchdog_(watchdog) {}
  ~BackendTransport() override {
    try {
      backend_->shutdown();
    } catch (const std::exception& error) {
      rank_zero_warn(str(backend_->getBackendName(), " did not shut down: ", message_of(error)));
    }
  }

  void all_reduce(const torch::Tensor& tensor, ReduceOp op, torch::Dtype wire) override {
    if (op == ReduceOp::mean) tensor.mul_(1.0 / watchdog_.world_size());
    std::vector<torch::Tensor> tensors{tensor.to(wire)};
    c10d::AllreduceOptions options;
    options.reduceOp = to_c10d(op);
    start(tensors.front(), tensor, [&] { return backend_->allreduce(tensors, options); });
  }

  void broadcast(const torch::Tensor& tensor, int source) override {
    std::vector<torch::Tensor> tensors{as_bytes(tensor)};
    c10d::BroadcastOptions options;
    options.rootRank = source;
    start(tensor, tensor, [&] { return backend_->broadcast(tensors, options); });
  }

  void all_gather(const torch::Tensor& input, const torch::Tensor& output) override {
    std::vector<torch::Tensor> inputs{as_bytes(input)};
    std::vector<std::vector<torch::Tensor>> outputs{as_bytes(output).chunk(watchdog_.world_size())};
    start(output, output, [&] { return backend_->allgather(outputs, inputs); });
  }

  void finish() override {
    for (const Exchange& exchange : std::exchange(started_, {})) {
      if (exchange.result.is_cpu()) wait_on_host(*exchange.work);
      guarded([&] { exchange.work->wait(); });
      if (!exchange.target.is_same(exchange.result)) exchange.target.copy_(exchange.result);
    }
  }

 private:
  struct Exchange {
    c10::intrusive_ptr<c10d::Work> work;
    torch::Tensor result;
    torch::Tensor target;
  };

  template <class Launch>
  void start(const torch::Tensor& result, const torch::Tensor& target, const Launch& launch) {
    watchdog_.begin_exchange();
    // A host that waits for its GPU cannot keep the time. NCCL's own watchdog then ends the process.
    if (!result.is_cpu()) backend_->setTimeout(watchdog_.timeout() + std::chrono::seconds(30));
    if (result.numel() > 0) guarded([&] { started_.push_back({launch(), result, target}); });
  }

  template <class Call>
  void guarded(const Call& call) {
    try {
      call();
    } catch (const std::exception& error) {
      watchdog_.lose_and_throw(str("An exchange through ", backend_->getBackendName(), " failed on rank ",
                                   watchdog_.rank(), ": ", message_of(error)),
                               std::chrono::seconds(1));
    }
  }

  /// Work::wait cannot be interrupted when the group is lost.
  void wait_on_host(c10d::Work& work) {
    if (work.isCompleted()) return;
    const auto done = std::make_shared<std::promise<void>>();
    const std::future<void> ready = done->get_future();
    work.getFuture()->addCallback([done](c10::ivalue::Future&) { done->set_value(); }, /*uses_future=*/false);
    const auto since = Watchdog::Clock::now();
    while (ready.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready)
      watchdog_.keep_waiting(since);
  }

  c10::intrusive_ptr<c10d::Backend> backend_;
  Watchdog& watchdog_;
  std::vector<Exchange> started_;
};

}  // namespace

std::unique_ptr<Transport> make_backend_transport(c10::intrusive_ptr<c10d::Backend> backend,
                                                  Watchdog& watchdog) {
  return std::make_unique<BackendTransport>(std::move(backend), watchdog);
}

}  // namespace levin::internal
