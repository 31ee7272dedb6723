// What Levin's own targets precompile.
#pragma once

#include <torch/torch.h>

#include <condition_variable>
#include <filesystem>
#include <fstream>
#include <thread>

// Clang leaves the virtual functions of LibTorch's templates to each file that uses this header, which
// takes most of a small file's time. Those of a local class it instantiates at once, and so only here.
#ifdef __clang__
namespace levin::precompiled {

template <class Base>
void instantiate_virtuals_of() {
  struct Local : Base {
    Local() = delete;
    ~Local() override {}  // NOLINT(modernize-use-equals-default): a body is what uses the vtable.
  };
}

template <class... Bases>
void instantiate_virtuals() {
  (instantiate_virtuals_of<Bases>(), ...);
}

inline void instantiate_all() {
  using namespace torch::nn;
  using namespace torch::optim;
  instantiate_virtuals<AdaptiveLogSoftmaxWithLossImpl, BilinearImpl, Conv1dImpl, Conv2dImpl, Conv3dImpl,
                       ConvTranspose1dImpl, ConvTranspose2dImpl, ConvTranspose3dImpl,
                       ConvNdImpl<1, ConvTranspose1dImpl>, ConvNdImpl<2, ConvTranspose2dImpl>,
                       ConvNdImpl<3, ConvTranspose3dImpl>, CrossMapLRN2dImpl, EmbeddingBagImpl, EmbeddingImpl,
                       FoldImpl, FractionalMaxPool2dImpl, FractionalMaxPool3dImpl, GroupNormImpl, GRUCellImpl,
                       GRUImpl, LayerNormImpl, LinearImpl, LocalResponseNormImpl, LogSoftmaxImpl,
                       LSTMCellImpl, LSTMImpl, Cloneable<ModuleDictImpl>, MultiheadAttentionImpl,
                       ParameterDictImpl, RNNCellImpl, RNNImpl, Cloneable<SequentialImpl>, SoftmaxImpl,
                       SoftminImpl, ThresholdImpl, TransformerDecoderImpl, TransformerDecoderLayerImpl,
                       TransformerEncoderImpl, TransformerEncoderLayerImpl, UnflattenImpl, UnfoldImpl>();
  instantiate_virtuals<AdagradParamState, AdamParamState, AdamWParamState, LBFGSParamState, RMSpropParamState,
                       SGDParamState>();
  instantiate_virtuals<torch::data::datasets::MNIST, torch::data::datasets::TensorDataset>();
}

}  // namespace levin::precompiled
#endif
