#include <levin/metrics/aggregation.h>
#include <levin/metrics/auroc.h>
#include <levin/metrics/classification.h>
#include <levin/metrics/perplexity.h>
#include <levin/metrics/regression.h>

#include "support/checks.h"

#include <cmath>

namespace levin::testing {
namespace {

using metrics::Task;

double value_of(const Metric& metric) { return metric.compute().item<double>(); }

TEST_CASE("A metric has a value before its first update") {
  CHECK(std::isnan(value_of(*metrics::mean_metric())));
  CHECK(value_of(*metrics::sum_metric()) == 0);
  CHECK(value_of(*metrics::max_metric()) == -INFINITY);
  CHECK(value_of(*metrics::accuracy({.num_classes = 3})) == 0);
  CHECK(value_of(*metrics::auroc({.task = Task::binary})) == 0);
  CHECK(std::isnan(value_of(*metrics::r2_score())));
  CHECK(metrics::confusion_matrix({.num_classes = 3})->compute().equal(torch::zeros({3, 3}, torch::kLong)));
}

TEST_CASE("Aggregations leave NaN out unless told otherwise, and keep no graph") {
  const auto values = torch::tensor({1.0F, NAN, 4.0F}).requires_grad_();
  metrics::MeanMetric mean;
  mean.update(values, 3);
  mean.update(torch::tensor(9), 2);
  CHECK(value_of(mean) == 33.0 / 8);
  CHECK(!mean.compute().requires_grad());
  metrics::MinMetric min;
  min.update(values);
  CHECK(value_of(min) == 1);
  metrics::SumMetric strict({.nan_strategy = metrics::NanStrategy::disable});
  strict.update(values);
  CHECK(std::isnan(value_of(strict)));
}

TEST_CASE("Sums stay exact where 16 or 32 bits would not") {
  metrics::SumMetric sum;
  sum.update(torch::tensor(0x1p24, torch::kBFloat16));
  sum.update(torch::tensor(1.0, torch::kBFloat16));
  sum.compute().zero_();
  CHECK(value_of(sum) == 0x1p24 + 1);

  const auto target = torch::tensor({0.0, 1.0, 2.0, 3.0}, torch::kDouble);
  for (const auto& [scale, offset] : {std::pair(1.0, 1e12), std::pair(1e-6, 0.0)}) {
    metrics::R2Score r2;
    for (const auto& part : (target * scale + offset).chunk(2)) r2.update(part + scale / 2, part);
    CHECK(value_of(r2) == Approx(0.8));
  }
  metrics::R2Score constant;
  constant.update(target.slice(0, 1), torch::full({3}, 0.1, torch::kDouble));
  CHECK(value_of(constant) == 0);

  metrics::AUROC auroc({.task = Task::binary});
  auroc.update(torch::tensor({8.0, 9.0}, torch::kBFloat16), torch::tensor({0, 1}));
  CHECK(value_of(auroc) == 1);
  auroc.update(torch::tensor({NAN}), torch::tensor({1}));
  CHECK(std::isnan(value_of(auroc)));
}

TEST_CASE("Bad options of a metric are named") {
  CHECK_MISCONFIGURED(metrics::accuracy({}), Has("num_classes=0"));
  CHECK_MISCONFIGURED(metrics::recall({.task = Task::multilabel}), Has("num_labels=0"));
  CHECK_MISCONFIGURED(metrics::accuracy({.num_classes = 3, .top_k = 4}), Has("top_k=4"));
  CHECK_MISCONFIGURED(metrics::f1_score({.task = Task::binary, .threshold = 2}), Has("threshold=2"));
  CHECK_MISCONFIGURED(metrics::auroc({.average = metrics::Average::micro, .num_classes = 3}), Has("micro"));
  CHECK_MISCONFIGURED(metrics::mean_squared_error({.num_outputs = 0}), Has("num_outputs=0"));
}

TEST_CASE("Bad inputs of a metric are described, and leave it as it was") {
  const auto scores = torch::eye(3);
  const auto classes = torch::arange(3);
  metrics::Accuracy accuracy({.num_classes = 3});
  accuracy.update(scores, classes);
  CHECK_MISCONFIGURED(accuracy.update(torch::eye(4), torch::arange(4)), Has("[N, 3") && Has("Float[4, 4]"));
  CHECK_MISCONFIGURED(accuracy.update(scores, classes + 1), Has("1 labels") && Has("ignore_index"));
  CHECK_MISCONFIGURED(accuracy.update(classes - 1, classes), Has("1 labels"));
  CHECK_MISCONFIGURED(accuracy.update({}, classes), Has("empty"));
  CHECK(value_of(accuracy) == 1);
  CHECK_MISCONFIGURED(metrics::accuracy({.num_classes = 3, .top_k = 2})->update(classes, classes),
                      Has("top_k=2"));
  CHECK_MISCONFIGURED(metrics::precision({.task = Task::binary})->update(scores, scores / 2),
                      Has("3 labels"));
  CHECK_MISCONFIGURED(metrics::auroc({.num_classes = 3})->update(classes, classes), Has("floating-point"));
  CHECK_MISCONFIGURED(metrics::perplexity()->update(scores, classes - 100), Has("3 labels"));
  CHECK_MISCONFIGURED(metrics::mean_squared_error()->update(torch::ones({3, 1}), torch::ones({3})),
                      Has("Float[3, 1]") && Has("Float[3]"));
  metrics::R2Score r2;
  r2.update(scores, scores);
  CHECK_MISCONFIGURED(r2.update(scores[0], scores[0]), Has("R2Score") && Has("outputs"));
}

TEST_CASE("AUROC depends on the order of its scores alone, however large they are") {
  const auto scores = GENERATE(torch::tensor({18.0F, 19.0F, 20.0F, 21.0F}),
                               torch::tensor({-900.0F, -800.0F, -700.0F, -200.0F}),
                               torch::tensor({-INFINITY, 0.0F, std::numeric_limits<float>::max(), INFINITY}));
  const auto target = torch::tensor({0, 1, 0, 1});
  metrics::AUROC binary({.task = Task::binary});
  binary.update(scores, target);
  CHECK(value_of(binary) == 0.75);
  metrics::AUROC multilabel({.num_labels = 2, .task = Task::multilabel});
  multilabel.update(torch::stack({scores, -scores}, 1), torch::stack({target, 1 - target}, 1));
  CHECK(value_of(multilabel) == 0.75);
  if (scores.isinf().any().item<bool>()) return;
  metrics::AUROC multiclass({.num_classes = 2});
  multiclass.update(torch::stack({-scores, scores}, 1), target);
  CHECK(value_of(multiclass) == 0.75);
}

TEST_CASE("No metric depends on how its scores were batched or spread over ranks") {
  // The first two could pass for probabilities.
  const auto logits = torch::tensor({0.3F, 0.9F, -2.0F, 0.6F, 3.0F, 0.1F});
  const auto target = torch::tensor({1, 0, 0, 1, 1, 0});
  const auto check = [&](const auto& metric, const torch::Tensor& scores, const torch::Tensor& truth) {
    metric->update(scores, truth);
    torch::Tensor whole = metric->compute();
    for (const int64_t size : {1, 2, 4}) {
      CAPTURE(size, whole);
      const auto parts = scores.split(size);
      std::vector<State> ranks;
      ranks.reserve(parts.size());
      for (size_t i = 0; i < parts.size(); ++i) {
        metric->reset();
        metric->update(parts[i], truth.split(size)[i]);
        ranks.push_back(metric->state_dict());
      }
      CHECK(metric->compute_from(ranks).equal(whole));
      for (size_t i = 0; i + 1 < parts.size(); ++i) metric->update(parts[i], truth.split(size)[i]);
      CHECK(metric->compute().equal(whole));
    }
    return whole;
  };
  CHECK(check(metrics::accuracy({.task = Task::binary}), logits, target).item<double>() == Approx(4.0 / 6));
  CHECK(check(metrics::auroc({.task = Task::binary}), logits, target).item<double>() == Approx(7.0 / 9));
  CHECK(check(metrics::confusion_matrix({.task = Task::binary}), logits, target)
            .equal(torch::tensor({{1, 2}, {0, 3}})));
  const auto pairs = torch::stack({logits.abs() / 4, logits}, 1);
  const auto labels = torch::stack({target, target}, 1);
  check(metrics::f1_score({.num_labels = 2, .task = Task::multilabel}), pairs, labels);
  check(metrics::confusion_matrix({.num_labels = 2, .task = Task::multilabel}), pairs, labels);
  check(metrics::auroc({.num_classes = 2}), pairs, target);
}

TEST_CASE("States of Levin 0.1, which had decided what its scores were, carry on") {
  const auto logits = torch::tensor({-1.0F, 2.0F});
  const auto target = torch::tensor({0, 0});
  const auto resumed = [&](const auto& metric, State state) {
    state.set("bad_labels", {});
    metric->update(logits, target);
    torch::Tensor merged = metric->compute_from({state, metric->state_dict()});
    metric->load_state_dict(state);
    metric->update(logits, target);
    metric->load_state_dict(metric->state_dict());
    CHECK(metric->compute().equal(merged));
    return merged;
  };
  CHECK(resumed(metrics::accuracy({.task = Task::binary}),
                State::dict({{"total", torch::tensor({{1}, {1}, {1}, {2}})}}))
            .item<double>() == 0.75);
  CHECK(resumed(metrics::confusion_matrix({.task = Task::binary}),
                State::dict({{"total", torch::eye(2, torch::kLong)}}))
            .equal(torch::tensor({{2, 1}, {0, 1}})));
  const State sigmoids = State::dict(
      {{"scores", torch::tensor({{3.0F}}).sigmoid()}, {"truth", torch::ones({1, 1}, torch::kInt8)}});
  CHECK(resumed(metrics::auroc({.task = Task::binary}), sigmoids).item<double>() == 1);
}

}  // namespace
}  // namespace levin::testing
