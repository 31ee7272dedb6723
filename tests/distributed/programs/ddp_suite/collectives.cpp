#include <levin/core/seed.h>
#include <levin/core/weights.h>
#include <levin/data/tensor_dataset.h>
#include <levin/optim/optimizers.h>
#include <levin/trainer/device_env.h>

#include "suite.h"

#include <torch/torch.h>

namespace levin::testing {
namespace {

SCENARIO_OF(collectives, all_reduce_takes_any_type_and_leaves_its_argument) {
  const int64_t size = ranks.size();
  const auto reduced = [&](const torch::Tensor& own, ReduceOp op) {
    return ranks.collectives().all_reduce(own.to(ranks.device()), op).cpu();
  };
  const torch::Tensor own = torch::full({3, 2}, ranks.rank() + 1.0).to(ranks.device()).t().requires_grad_();
  const torch::Tensor sum = ranks.collectives().all_reduce(own, ReduceOp::sum);
  EXPECT(sum.device() == ranks.device() && !sum.requires_grad() && own.max().item<int>() == ranks.rank() + 1);
  EXPECT(sum.cpu().equal(torch::full({2, 3}, static_cast<double>(size * (size + 1)) / 2)));
  EXPECT(reduced(torch::tensor(ranks.rank()), ReduceOp::mean).item<double>() ==
         static_cast<double>(size - 1) / 2);
  EXPECT(reduced(torch::tensor(ranks.rank() - 1), ReduceOp::min).item<int>() == -1);
  EXPECT(reduced(torch::tensor(ranks.is_last()), ReduceOp::max).equal(torch::tensor(true)));
  EXPECT(reduced(torch::tensor(200, torch::kByte), ReduceOp::sum).item<int64_t>() == 200 * size);
  EXPECT(
      reduced(torch::tensor(60000, torch::kHalf), ReduceOp::mean).equal(torch::tensor(60000, torch::kHalf)));
  EXPECT(reduced(torch::empty({0, 2}), ReduceOp::sum).sizes() == torch::IntArrayRef({0, 2}));
  const torch::Tensor large = torch::arange(300'001);
  EXPECT(reduced(large + ranks.rank(), ReduceOp::max).equal(large + (size - 1)));
}

SCENARIO_OF(collectives, all_gather_takes_uneven_shapes) {
  const auto of_rank = [](int64_t rank) { return torch::arange(rank * 200'000).view({rank, 200'000}).t(); };
  const std::vector<torch::Tensor> all =
      ranks.collectives().all_gather(of_rank(ranks.rank()).to(ranks.device()));
  EXPECT(std::ssize(all) == ranks.size());
  for (size_t rank = 0; rank < all.size(); ++rank) {
    EXPECT(all[rank].device() == ranks.device() &&
           all[rank].cpu().equal(of_rank(static_cast<int64_t>(rank))));
  }
  EXPECT(ranks.collectives().all_gather(torch::tensor(ranks.is_last())).back().equal(torch::tensor(true)));
}

SCENARIO_OF(collectives, reduce_scatter_deals_out_what_all_reduce_gives) {
  Collectives& group = ranks.collectives();
  const int64_t size = ranks.size();
  const auto check = [&](const torch::Tensor& on_host, ReduceOp op) {
    const torch::Tensor own = on_host.to(ranks.device());
    const torch::Tensor part = group.reduce_scatter(own, op);
    const int64_t rows = own.size(0) / size;
    const torch::Tensor wanted = group.all_reduce(own, op).cpu().narrow(0, ranks.rank() * rows, rows);
    EXPECT(part.device() == ranks.device() && part.dtype() == wanted.dtype() && part.cpu().equal(wanted));
    EXPECT(own.cpu().equal(on_host));
  };
  const torch::Tensor strided = (torch::arange(6 * size).view({3, 2 * size}).t() * (ranks.rank() - 1));
  for (const ReduceOp op : {ReduceOp::mean, ReduceOp::sum, ReduceOp::min, ReduceOp::max}) {
    for (const torch::Dtype dtype : {torch::kShort, torch::kBFloat16, torch::kDouble})
      check(strided.to(dtype), op);
  }
  check(torch::empty({0, 2}), ReduceOp::sum);
  check(torch::arange(200'001 * size) + ranks.rank(), ReduceOp::sum);
  EXPECT(group.reduce_scatter(torch::arange(size).to(ranks.device()), ReduceOp::sum).item<int64_t>() ==
         ranks.rank() * size);
  if (size == 1) return;
  EXPECT(has(error_of<MisconfigurationException>([&] { group.reduce_scatter(torch::ones({size + 1})); }),
             "does not divide"));
}

SCENARIO_OF(collectives, all_gather_into_tensor_joins_in_the_order_of_ranks) {
  Collectives& group = ranks.collectives();
  for (const int64_t rows : {0, 1, 150'001}) {
    const torch::Tensor all = torch::arange(2 * rows * ranks.size()).view({2, rows * ranks.size()}).t();
    const torch::Tensor joined =
        group.all_gather_into_tensor(all.narrow(0, ranks.rank() * rows, rows).to(ranks.device()));
    EXPECT(joined.device() == ranks.device() && joined.cpu().equal(all));
  }
  EXPECT(has(error_of<MisconfigurationException>([&] { group.all_gather_into_tensor(torch::ones({})); }),
             "scalar"));
}

SCENARIO_OF(collectives, broadcast_gives_the_sources_shape_and_type) {
  Collectives& group = ranks.collectives();
  const int last = group.world_size() - 1;
  const torch::Tensor sent = torch::arange(6, torch::kShort).view({2, 3});
  EXPECT(group.broadcast((ranks.is_last() ? sent : torch::zeros({1})).to(ranks.device()), last)
             .cpu()
             .equal(sent));
  EXPECT(group.broadcast_state(State::dict({{"from", ranks.rank()}}), last)["from"].as_int() == last);
  EXPECT(has(error_of<MisconfigurationException>([&] { group.broadcast(sent, 9); }), "source=9"));
}

SCENARIO_OF(collectives, states_of_uneven_sizes_arrive_whole_in_several_pieces) {
  const auto of_rank = [](int64_t rank) {
    const torch::Tensor tied = torch::arange(rank * 600'001);
    return State::list({std::string(static_cast<size_t>(rank) * 1'500'000, 'x'), tied, torch::empty({0}),
                        tied, torch::arange(6, torch::kShort).view({2, 3}).t(), rank});
  };
  const std::vector<State> all = ranks.collectives().all_gather_state(of_rank(ranks.rank()));
  for (int64_t rank = 0; rank < ranks.size(); ++rank)
    EXPECT(all.at(static_cast<size_t>(rank)) == of_rank(rank));
  const int last = ranks.collectives().world_size() - 1;
  EXPECT(ranks.collectives().broadcast_state(of_rank(ranks.rank()), last) == of_rank(last));
}

SCENARIO_OF(collectives, device_env_equals_the_trainer_in_one_process) {
  Regressor spread;
  Regressor whole;
  spread.output->bias.detach().add_(ranks.rank());
  {
    DeviceEnv env(ranks.spread({.gradient_clip_val = 0.2}));
    EXPECT(env.global_rank() == ranks.rank() && env.world_size() == ranks.size() &&
           env.device() == ranks.device());
    EXPECT(env.primary() == (ranks.rank() == 0) && env.distributed() == (ranks.size() > 1));
    env.wrap_distributed(spread.hidden, *spread.output);
    torch::optim::SGD optimizer(spread.parameters(), torch::optim::SGDOptions(0.05).momentum(0.9));
    DataLoader loader = regression_data(16 * ranks.size(), {.batch_size = 2});
    env.shard(loader);
    bool closes_window = false;
    for (const Batch& batch : loader) {
      env.backward(spread.loss(env.to_device(batch)) / 2, {.sync = closes_window});
      if (!std::exchange(closes_window, !closes_window)) continue;
      env.step(optimizer);
      optimizer.zero_grad();
    }
    env.save(state_dict(spread), "own loop.pt");
    EXPECT(env.load("own loop.pt") ==
           state_dict(spread).map_tensors([](const torch::Tensor& t) { return t.cpu(); }));
    EXPECT(has(error_of<CheckpointError>([&] { env.save(1, "own loop.pt/below"); }), "own loop.pt/below"));
  }
  ranks.alone({.gradient_clip_val = 0.2, .max_epochs = 1})
      .fit(whole, regression_data(16 * ranks.size(), {.batch_size = 4 * ranks.size()}));
  EXPECT_BELOW(distance(spread, whole), 1e-6);
}

SCENARIO_OF(collectives, device_env_shards_are_disjoint_though_seeds_differ) {
  const DeviceEnv env(ranks.spread({}));
  seed_everything(static_cast<uint64_t>(env.global_rank()));
  DataLoader loader(TensorDataset({torch::arange(30)}), {.batch_size = 30, .shuffle = true});
  env.shard(loader);
  EXPECT(std::get<0>(torch::cat(env.all_gather((*loader.begin())[0])).sort()).equal(torch::arange(30)));
}

SCENARIO_OF(collectives, device_env_refuses_what_would_split_the_ranks) {
  if (ranks.size() == 1) return;
  DeviceEnv env(ranks.spread({}));
  torch::nn::Linear line(2, 1);
  const auto refusal = [](const auto& action) { return error_of<MisconfigurationException>(action); };
  EXPECT(has(refusal([&] { env.wrap_parallel(line); }), "WORLD_SIZE"));
  EXPECT(has(refusal([&] { env.backward(line->bias.sum()); }), "wrap_distributed"));
  env.wrap_distributed(line);
  torch::optim::SGD optimizer(line->parameters(), 0.1);
  line->bias.sum().backward();
  EXPECT(has(refusal([&] { env.step(optimizer); }), "in place of loss.backward()"));
}

}  // namespace
}  // namespace levin::testing
