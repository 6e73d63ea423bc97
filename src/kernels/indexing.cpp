// Reading and writing at places that come from data.
#include "kernels/indexing.h"

#include <array>
#include <limits>

#include "base/visit_dtype.h"
#include "kernels/copy.h"

namespace tilecast {
namespace {

constexpr int64_t kIndexSize = sizeof(int64_t);

/// `planes` are the plain operand, the table and the offsets.
template <class T, bool kScatters>
void move_indexed(const Plane* planes, int64_t rows, int64_t columns) {
  constexpr int64_t kSize = sizeof(T);
  for (int64_t row = 0; row < rows; ++row) {
    const Plane plain = planes[0].from(row, 0, kSize);
    Plane table = planes[1].from(row, 0, kSize);
    const Plane offsets = planes[2].from(row, 0, kIndexSize);
    if (offsets.column_stride == 0) {
      table.data += *offsets.as<int64_t>() * kSize;
      copy_plane(kScatters ? table : plain, kScatters ? plain : table, 1, columns, kSize);
      continue;
    }
    for (int64_t i = 0; i < columns; ++i) {
      T& here = plain.as<T>()[i * plain.column_stride];
      T& there =
          table.as<T>()[i * table.column_stride + offsets.as<int64_t>()[i * offsets.column_stride]];
      (kScatters ? there : here) = kScatters ? here : there;
    }
  }
}

template <bool kScatters>
Kernel indexed_kernel(const std::array<Layout, 3>& layouts, int64_t size) {
  // Repeated indices would make writes from several threads race.
  const int64_t task_elements = kScatters ? std::numeric_limits<int64_t>::max() : kTaskBytes / size;
  const StridedLoop loop(layouts, {size, size, kIndexSize}, task_elements);
  const auto move = visit_size(size, []<class T>() { return &move_indexed<T, kScatters>; });
  return {.name = kScatters ? "scatter" : "gather",
          .tasks = loop.tasks(),
          .run = [=](const Task& task) {
            const std::array data{task.data[kScatters ? 1 : 0], task.data[kScatters ? 0 : 1],
                                  task.data[2]};
            loop.run(task.index, data.data(), move);
          }};
}

}  // namespace

Kernel offsets_kernel(int64_t tuples, const Layout& axes, int64_t first_axis) {
  const int64_t tasks = task_count(tuples, 2 * kIndexSize);
  return {.name = "check_indices", .tasks = tasks, .run = [=](const Task& task) {
            const Range part = even_part(tuples, tasks, task.index);
            const int64_t* index = task.operand<int64_t>(1) + part.begin * axes.rank();
            for (int64_t tuple = part.begin; tuple < part.end; ++tuple) {
              int64_t offset = 0;
              for (int axis = 0; axis < axes.rank(); ++axis, ++index) {
                offset += normalize_index(*index, axes.shape[axis], first_axis + axis) *
                          axes.strides[axis];
              }
              task.operand<int64_t>(0)[tuple] = offset;
            }
          }};
}

Kernel gather_kernel(const Layout& out, const Layout& table, const Layout& offsets,
                     int64_t element_size) {
  return indexed_kernel<false>({out, table, offsets}, element_size);
}

Kernel scatter_kernel(const Layout& table, const Layout& updates, const Layout& offsets,
                      int64_t element_size) {
  return indexed_kernel<true>({updates, table, offsets}, element_size);
}

}  // namespace tilecast
