#include <levin/core/internal/seeds.h>
#include <levin/plugins/training_type/internal/transport/shared_segment.h>
#include <levin/plugins/training_type/internal/transport/transports.h>

#include <ATen/ScalarOps.h>
#include <c10/core/InferenceMode.h>

#include <cstring>

namespace levin::internal {
namespace {

/// Copying takes the very cores that compute, so nothing is gained by overlapping the two. Exchanges
/// are therefore only noted until `finish`, which packs them into as few rounds as they fit in: a
/// small model's gradients, buffers and statuses share one.
class SharedMemoryTransport final : public Transport {
 public:
  SharedMemoryTransport(std::unique_ptr<SharedSegment> segment, Watchdog& watchdog)
      : segment_(std::move(segment)), watchdog_(watchdog) {}

  void all_reduce(const torch::Tensor& tensor, ReduceOp op, torch::Dtype wire) override {
    note({.kind = Kind::reduce, .input = tensor, .output = tensor, .op = op, .wire = wire});
  }
  void broadcast(const torch::Tensor& tensor, int source) override {
    note({.kind = Kind::broadcast,
          .input = tensor,
          .output = tensor,
          .source = source,
          .wire = tensor.scalar_type()});
  }
  void all_gather(const torch::Tensor& input, const torch::Tensor& output) override {
    note({.kind = Kind::gather, .input = input, .output = output, .wire = input.scalar_type()});
  }
  void reduce_scatter(const torch::Tensor& input, const torch::Tensor& output, ReduceOp op) override {
    note({.kind = Kind::scatter,
          .input = input,
          .output = output,
          .op = op,
          .wire = input.scalar_type(),
          .parts = watchdog_.world_size()});
  }

  void finish() override {
    const std::vector<Exchange> exchanges = std::exchange(noted_, {});
    if (exchanges.empty()) return;
    watchdog_.begin_exchange();
    const c10::InferenceMode plain_memory;
    uint64_t purpose = 0;
    for (const Exchange& exchange : exchanges) purpose = mix_seed({purpose, exchange.signature()});

    std::vector<Piece> round;
    size_t used = 0;
    for (const Exchange& exchange : exchanges) {
      const size_t width = c10::elementSize(exchange.wire) * static_cast<size_t>(exchange.parts);
      for (int64_t begin = 0; begin < exchange.length();) {
        if (used + width > SharedSegment::kBoxBytes) {
          run(std::exchange(round, {}), purpose);
          used = 0;
        }
        const auto room = static_cast<int64_t>((SharedSegment::kBoxBytes - used) / width);
        const int64_t count = std::min(room, exchange.length() - begin);
        round.push_back({&exchange, begin, count, used});
        begin += count;
        used += (static_cast<size_t>(count) * width + kAlignment - 1) / kAlignment * kAlignment;
      }
    }
    run(round, purpose);
  }

 private:
  enum class Kind { reduce, broadcast, gather, scatter };
  static constexpr size_t kAlignment = 64;
  /// From this size on, three or more ranks each reduce a share, at the cost of a second round.
  static constexpr size_t kBytesWorthSharing = size_t{32} << 10;

  struct Exchange {
    Kind kind;
    torch::Tensor input;
    torch::Tensor output;
    ReduceOp op = ReduceOp::sum;
    int source = 0;
    torch::Dtype wire;
    /// The rows of `input`. A piece holds the same elements of each.
    int parts = 1;

    int64_t length() const { return input.numel() / parts; }
    uint64_t signature() const {
      return mix_seed({static_cast<uint64_t>(kind), static_cast<uint64_t>(input.numel()),
                       static_cast<uint64_t>(op), static_cast<uint64_t>(source),
                       static_cast<uint64_t>(wire)});
    }
  };

  /// Elements of an exchange, and their place in every rank's box.
  struct Piece {
    const Exchange* exchange;
    int64_t begin;
    int64_t count;
    size_t offset;

    size_t bytes() const { return static_cast<size_t>(count) * c10::elementSize(exchange->wire); }
    std::byte* address_in(const torch::Tensor& tensor, int64_t row = 0) const {
      return static_cast<std::byte*>(tensor.data_ptr()) +
             (row * exchange->length() + begin) * tensor.element_size();
    }
    torch::Tensor values() const {
      return torch::from_blob(address_in(exchange->output), {count}, exchange->output.scalar_type());
    }
    Piece row(int part) const {
      return {exchange, begin, count, offset + static_cast<size_t>(part) * bytes()};
    }
    torch::Tensor in_box(std::byte* box) const {
      return torch::from_blob(box + offset, {count}, exchange->wire);
    }
  };

  void note(Exchange exchange) {
    watchdog_.begin_exchange();
    noted_.push_back(std::move(exchange));
  }

  void run(const std::vector<Piece>& round, uint64_t purpose) {
    for (const Piece& piece : round) send(piece);
    segment_->meet(purpose);
    std::vector<Piece> shared;
    for (const Piece& piece : round) {
      if (piece.exchange->kind == Kind::scatter) {
        reduce(piece.row(watchdog_.rank()), piece.values());
      } else if (piece.exchange->kind != Kind::reduce) {
        receive(piece);
      } else if (watchdog_.world_size() > 2 && piece.bytes() >= kBytesWorthSharing) {
        const Piece own = share(shared.emplace_back(piece), watchdog_.rank());
        reduce(own, own.in_box(segment_->outbox()));
      } else {
        reduce(piece, piece.values());
      }
    }
    if (shared.empty()) return;
    segment_->meet(purpose);
    for (const Piece& piece : shared) {
      for (int rank = 0; rank < watchdog_.world_size(); ++rank) {
        const Piece part = share(piece, rank);
        part.values().copy_(part.in_box(segment_->inbox(rank)));
      }
    }
  }

  void send(const Piece& piece) const {
    const Exchange& exchange = *piece.exchange;
    if (exchange.kind != Kind::reduce) {
      if (exchange.kind == Kind::broadcast && exchange.source != watchdog_.rank()) return;
      for (int part = 0; part < exchange.parts; ++part)
        std::memcpy(segment_->outbox() + piece.row(part).offset, piece.address_in(exchange.input, part),
                    piece.bytes());
      return;
    }
    torch::Tensor sent = piece.in_box(segment_->outbox());
    if (exchange.op == ReduceOp::mean) {
      torch::mul_out(sent, piece.values(), at::native::wrapped_scalar_tensor(1.0 / watchdog_.world_size()));
    } else {
      sent.copy_(piece.values());
    }
  }

  void receive(const Piece& piece) const {
    const Exchange& exchange = *piece.exchange;
    const auto copy = [&](int rank, int row) {
      std::memcpy(piece.address_in(exchange.output, row), segment_->inbox(rank) + piece.offset,
                  piece.bytes());
    };
    if (exchange.kind == Kind::gather) {
      for (int rank = 0; rank < watchdog_.world_size(); ++rank) copy(rank, rank);
    } else if (exchange.source != watchdog_.rank()) {
      copy(exchange.source, 0);
    }
  }

  /// Always in the order of ranks, so that the result depends neither on timing nor on who computes it.
  void reduce(const Piece& piece, torch::Tensor result) const {
    torch::Tensor so_far = piece.in_box(segment_->inbox(0));
    for (int rank = 1; rank < watchdog_.world_size(); ++rank) {
      reduce_pair(result, so_far, piece.in_box(segment_->inbox(rank)), piece.exchange->op);
      so_far = result;
    }
    if (watchdog_.world_size() == 1) result.copy_(so_far);
  }

  Piece share(const Piece& piece, int rank) const {
    const int64_t begin = piece.count * rank / watchdog_.world_size();
    const int64_t end = piece.count * (rank + 1) / watchdog_.world_size();
    return {piece.exchange, piece.begin + begin, end - begin,
            piece.offset + static_cast<size_t>(begin) * c10::elementSize(piece.exchange->wire)};
  }

  std::unique_ptr<SharedSegment> segment_;
  Watchdog& watchdog_;
  std::vector<Exchange> noted_;
};

}  // namespace

std::unique_ptr<Transport> make_shared_memory_transport(Watchdog& watchdog) {
  auto segment = SharedSegment::create(watchdog);
  if (!segment) return nullptr;
  return std::make_unique<SharedMemoryTransport>(std::move(segment), watchdog);
}

}  // namespace levin::internal
