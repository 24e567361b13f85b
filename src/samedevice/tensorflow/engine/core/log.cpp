// Grappler asks CUDA about each GPU for every graph that it optimises, and logs the answer as an error.
// Abseil cannot drop one message, so this sink takes over standard error and writes all the others.
#include <cstdio>

#include "absl/log/globals.h"
#include "absl/log/internal/globals.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/match.h"
#include "core.h"

namespace samedevice {
namespace {

class Filter : public absl::LogSink {
  void Send(const absl::LogEntry& entry) override {
    // Abseil writes the fatal ones itself.
    if (log_is_muted || entry.log_severity() == absl::LogSeverity::kFatal) return;
    if (absl::StrContains(entry.text_message(), "TensorFlow device GPU:") &&
        absl::EndsWith(entry.text_message(), "was not registered")) {
      return;
    }
    std::fputs(entry.text_message_with_prefix_and_newline_c_str(), stderr);
  }
};

}  // namespace

void filter_log() {
  absl::AddLogSink(new Filter);
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::log_internal::SetInitialized();  // the threshold is ignored until then
}

}  // namespace samedevice
