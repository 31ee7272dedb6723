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
    start(
        tensor, [&] { return backend_->allreduce(tensors, options); },
        [tensor, sent = tensors.front()] {
          if (!tensor.is_same(sent)) tensor.copy_(sent);
        });
  }

  void broadcast(const torch::Tensor& tensor, int source) override {
    std::vector<torch::Tensor> tensors{as_bytes(tensor)};
    c10d::BroadcastOptions options;
    options.rootRank = source;
    start(tensor, [&] { return backend_->broadcast(tensors, options); });
  }

  void all_gather(const torch::Tensor& input, const torch::Tensor& output) override {
    torch::Tensor own = as_bytes(input);
    torch::Tensor all = as_bytes(output);
    start(output, [&] { return backend_->_allgather_base(all, own); });
  }

  void reduce_scatter(const torch::Tensor& input, const torch::Tensor& output, ReduceOp op) override {
    torch::Tensor all = input.view(-1);
    torch::Tensor own = output.view(-1);
    if (!input.is_cpu()) {
      c10d::ReduceScatterOptions options;
      options.reduceOp = to_c10d(op);
      return start(output, [&] { return backend_->_reduce_scatter_base(own, all, options); });
    }
    // Gloo's own reduces the whole tensor on every rank, which takes twice the traffic.
    const torch::Tensor rows = torch::empty({watchdog_.world_size(), own.numel()}, input.options());
    torch::Tensor sent = as_bytes(input);
    torch::Tensor received = as_bytes(rows);
    std::vector<int64_t> equal_parts;
    start(
        output, [&] { return backend_->alltoall_base(received, sent, equal_parts, equal_parts); },
        [own, rows, op]() mutable {
          own.copy_(rows[0]);
          for (int64_t rank = 1; rank < rows.size(0); ++rank) reduce_pair(own, own, rows[rank], op);
        });
  }

  void finish() override {
    for (const Exchange& exchange : std::exchange(started_, {})) {
      if (exchange.on_host) wait_on_host(*exchange.work);
      guarded([&] { exchange.work->wait(); });
      if (exchange.complete) exchange.complete();
    }
  }

 private:
  struct Exchange {
    c10::intrusive_ptr<c10d::Work> work;
    bool on_host;
    std::function<void()> complete;
  };

  template <class Launch>
  void start(const torch::Tensor& result, const Launch& launch, std::function<void()> complete = {}) {
    watchdog_.begin_exchange();
    // A host that waits for its GPU cannot keep the time. NCCL's own watchdog then ends the process.
    if (!result.is_cpu()) backend_->setTimeout(watchdog_.timeout() + std::chrono::seconds(30));
    if (result.numel() > 0)
      guarded([&] { started_.push_back({launch(), result.is_cpu(), std::move(complete)}); });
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
