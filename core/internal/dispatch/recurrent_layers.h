#pragma once

namespace levin::internal {

/// While one lives, this thread's LSTMs, GRUs and RNNs on a GPU are freed of two habits of cuDNN's:
///
/// - Its dropout has a state that nothing can save. Each call now seeds that from the device's generator,
///   for which the host waits.
/// - Autocast runs it in float16 whichever type was asked for. Under bfloat16, which scales no loss,
///   it now runs in its weights' type.
///
/// Other operators pay nothing. Scopes may end in any order.
class RecurrentLayerScope {
 public:
  RecurrentLayerScope() { begin(); }
  RecurrentLayerScope(const RecurrentLayerScope&) = delete;
  RecurrentLayerScope& operator=(const RecurrentLayerScope&) = delete;
  ~RecurrentLayerScope() { end(); }

  /// For a public class, which cannot have this one as a member.
  static void begin();
  static void end();
};

}  // namespace levin::internal
