// Convolution of images where each result reads few channels: blocking and threading.
#include "kernels/sliding_conv.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/float_mode.h"
#include "layout/axes.h"

namespace tilecast {
namespace {

// The rows that a band reads are few enough for the hardware to prefetch.
constexpr int64_t kBandLines = 4;
// A multiply-add here takes about twice as long as in a matrix product.
constexpr int64_t kCost = 2;

enum OperandIndex : std::uint8_t { kC, kImage, kFilters, kFirstExtra };

class Filterer {
 public:
  Filterer(SlidingConv conv, Epilogue epilogue, int threads)
      : d_(std::move(conv)),
        epilogue_(std::move(epilogue)),
        function_(sliding_function(d_.window.kernel[1], d_.window.strides[1], d_.group)),
        channels_(d_.c.shape.back()),
        unit_(d_.group.outputs % (2 * kPanel) == 0 ? 2 * kPanel : kPanel),
        depth_(d_.group.inputs * product(d_.window.kernel)),
        lines_(d_.window.output[0]) {
    const int64_t images = d_.image.shape[0];
    const int64_t worthwhile =
        std::max(task_count(d_.c.numel(), sizeof(float)), kCost * flops() / kTaskFlops);
    const int64_t team = std::min<int64_t>(threads, worthwhile);
    // The products on either side of a small, deep image share out its channels too.
    const bool deep = channels_ > 8 * d_.c.shape[1];
    channel_parts_ =
        std::min(deep ? team : ceil_div(team, images * lines_), ceil_div(channels_, unit_));
    bands_ = even_row_blocks(lines_, kBandLines, images * channel_parts_, team);
    blocks_ = channel_parts_ * images * bands_;
    tasks_ = std::min(blocks_, worthwhile / team * team);
  }

  int64_t tasks() const { return tasks_; }
  int64_t flops() const { return 2 * d_.c.numel() * depth_; }
  int64_t scratch_bytes() const { return epilogue_.scratch_bytes(); }

  void run(const Task& task) const {
    const FloatMode mode(Denormals::flush);
    const Range blocks = even_part(blocks_, tasks_, task.index);
    const int64_t all_bands = blocks_ / channel_parts_;
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      const Range units = even_part(ceil_div(channels_, unit_), channel_parts_, block / all_bands);
      run_band(block % all_bands / bands_, even_part(lines_, bands_, block % bands_),
               {units.begin * unit_, std::min(units.end * unit_, channels_)}, task);
    }
  }

 private:
  void run_band(int64_t image, Range lines, Range channels, const Task& task) const {
    const WindowGeometry& window = d_.window;
    SlidingBand band{.image = task.operand<float>(kImage) + image * d_.image.strides[0],
                     .height = d_.image.shape[2],
                     .width = d_.image.shape[3],
                     .channel_stride = d_.image.strides[1],
                     .row_stride = d_.image.strides[2],
                     .pixel_stride = d_.image.strides[3],
                     .group = d_.group,
                     .top = lines.begin * window.strides[0] - window.pads_before[0],
                     .left = -window.pads_before[1],
                     .window_rows = window.kernel[0],
                     .row_step = window.strides[0],
                     .lines = lines.size(),
                     .line_pixels = window.output[1],
                     .first_channel = channels.begin,
                     .tile = {.columns = channels.size(),
                              .b = task.operand<float>(kFilters) + channels.begin * depth_,
                              .panel_stride = depth_ * kPanel}};
    const int64_t first = (image * lines_ + lines.begin) * band.line_pixels;
    const Epilogue::Planes planes = epilogue_.planes_at(
        task.data[kC], d_.c, task.data + kFirstExtra, d_.extras, first, channels.begin);
    epilogue_.configure(band.tile, planes.data(), true, true);
    auto& [first_addend, second_addend] = band.tile.addends;
    if (first_addend.row_stride == 0) {
      band.bias = std::exchange(first_addend, std::exchange(second_addend, {})).data;
    }
    function_(band);
    epilogue_.finish(planes.data(), lines.size() * band.line_pixels, channels.size(), task.scratch);
  }

  SlidingConv d_;
  Epilogue epilogue_;
  SlidingFunction function_;
  int64_t channels_;
  int64_t unit_;  // Parts of the channels start at multiples of this.
  int64_t depth_, lines_, channel_parts_, bands_, blocks_, tasks_;
};

}  // namespace

bool has_sliding_kernel(const WindowGeometry& window, Group group) {
  return window.dilations == Dims{1, 1} &&
         sliding_function(window.kernel[1], window.strides[1], group) != nullptr;
}

Kernel sliding_kernel(SlidingConv conv, Epilogue epilogue, int threads) {
  const bool depthwise = conv.group.is_depthwise();
  const auto filterer =
      std::make_shared<const Filterer>(std::move(conv), std::move(epilogue), threads);
  return {.name = depthwise ? "depthwise_conv" : "conv",
          .tasks = filterer->tasks(),
          .scratch_bytes = filterer->scratch_bytes(),
          .flops = filterer->flops(),
          .run = [filterer](const Task& task) { filterer->run(task); },
          .matrix = !depthwise};
}

}  // namespace tilecast
