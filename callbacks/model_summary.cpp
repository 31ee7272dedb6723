#include <levin/callbacks/internal/console_text.h>
#include <levin/callbacks/internal/layers.h>
#include <levin/callbacks/internal/table.h>
#include <levin/callbacks/model_summary.h>
#include <levin/core/internal/text.h>
#include <levin/core/messages.h>
#include <levin/core/module.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <set>

namespace levin {
namespace {

struct ParameterCounts {
  int64_t total = 0;
  int64_t trainable = 0;
  size_t bytes = 0;
};

ParameterCounts count_parameters(const std::vector<torch::Tensor>& parameters) {
  ParameterCounts counts;
  std::set<const c10::TensorImpl*> seen;
  for (const torch::Tensor& parameter : parameters) {
    if (!parameter.defined() || !seen.insert(parameter.unsafeGetTensorImpl()).second) continue;
    counts.total += parameter.numel();
    if (parameter.requires_grad()) counts.trainable += parameter.numel();
    counts.bytes += static_cast<size_t>(parameter.numel()) * parameter.itemsize();
  }
  return counts;
}

// 999, 1.2 K, 235 K, 1.0 M.
std::string readable_count(int64_t count) {
  if (count < 1000) return internal::str(count, "  ");
  constexpr std::array kUnits = {" K", " M", " B", " T"};
  double scaled = static_cast<double>(count) / 1000;
  size_t unit = 0;
  for (; scaled >= 1000 && unit + 1 < kUnits.size(); ++unit) scaled /= 1000;
  return (scaled >= 100 ? std::to_string(static_cast<int64_t>(scaled)) : internal::format_fixed(scaled, 1)) +
         kUnits[unit];
}

void check_summary_depth(int max_depth) {
  if (max_depth < -1)
    internal::misconfigured("ModelSummary: max_depth=", max_depth, " must be -1, 0 or more.");
}

}  // namespace

std::string summarize(const torch::nn::Module& module, const ModelSummaryOptions& options) {
  using internal::Align;
  check_summary_depth(options.max_depth);
  std::vector<std::vector<std::string>> rows = {{"", "Name", "Type", "Params", "Mode"}};
  const auto add_row = [&](const std::string& name, const std::string& type, int64_t count,
                           const char* mode) {
    rows.push_back({std::to_string(rows.size() - 1), name, type, readable_count(count), mode});
  };
  int64_t in_training = 0;
  int64_t in_evaluation = 0;
  for (const internal::Layer& layer : internal::layers_of(module)) {
    ++(layer.module->is_training() ? in_training : in_evaluation);
    if (options.max_depth >= 0 && layer.depth > options.max_depth) continue;
    add_row(layer.name, internal::short_type_name(layer.module->name()),
            count_parameters(layer.module->parameters()).total,
            layer.module->is_training() ? "train" : "eval");
  }
  const ParameterCounts counts = count_parameters(module.parameters());
  std::vector<torch::Tensor> in_layers;
  for (const auto& child : module.children())
    std::ranges::copy(child->parameters(), std::back_inserter(in_layers));
  const int64_t own = counts.total - count_parameters(in_layers).total;
  if (own > 0 && options.max_depth != 0) add_row("other params", "n/a", own, "n/a");

  const auto total_line = [](std::string figure, const char* meaning) {
    figure.resize(std::max<size_t>(figure.size() + 1, 10), ' ');
    return internal::str("\n", figure, meaning);
  };
  return internal::format_table(rows, {Align::right, Align::left, Align::left, Align::right, Align::left}) +
         total_line(readable_count(counts.trainable), "Trainable params") +
         total_line(readable_count(counts.total - counts.trainable), "Non-trainable params") +
         total_line(readable_count(counts.total), "Total params") +
         total_line(internal::format_fixed(static_cast<double>(counts.bytes) / 1e6, 3),
                    "Size of params (MB)") +
         total_line(std::to_string(in_training), "Modules in train mode") +
         total_line(std::to_string(in_evaluation), "Modules in eval mode");
}

ModelSummary::ModelSummary(ModelSummaryOptions options) : options_(options) {
  check_summary_depth(options.max_depth);
}

void ModelSummary::on_fit_start(Context& context) {
  if (options_.max_depth != 0 && context.is_global_zero())
    rank_zero_print(summarize(context.module(), options_));
}

std::shared_ptr<ModelSummary> model_summary(ModelSummaryOptions options) {
  return std::make_shared<ModelSummary>(options);
}

}  // namespace levin
