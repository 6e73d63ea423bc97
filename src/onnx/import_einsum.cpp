// The importer of Einsum, as transposes, sums and matrix products.
#include <algorithm>
#include <cctype>
#include <string>

#include "layout/axes.h"
#include "onnx/node_importer.h"
#include "ops/matmul.h"

namespace tilecast::onnx {
namespace {

/// A letter for each axis. Those of an ellipsis are the characters from 1 on, ending at kMaxRank.
using Labels = std::string;

struct Factor {
  Term x;
  Labels labels;
};

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

Labels only(Labels labels, const auto& keeps) {
  std::erase_if(labels, [&](char label) { return !keeps(label); });
  return labels;
}

Labels ellipsis(int axes) {
  Labels labels;
  for (int i = kMaxRank - axes; i < kMaxRank; ++i) labels += static_cast<char>(i + 1);
  return labels;
}

/// `text` with its ellipsis standing for `axes(number of letters)` axes.
Labels parse_labels(std::string text, const auto& axes) {
  const std::size_t dots = text.find("...");
  if (dots != std::string::npos) text.erase(dots, 3);
  check(std::ranges::all_of(text, [](unsigned char c) { return c < 128 && std::isalpha(c) != 0; }),
        "\"{}\" may hold only letters and one ellipsis", text);
  if (dots != std::string::npos) text.insert(dots, ellipsis(std::max(axes(count(text)), 0)));
  return text;
}

Dims axes_of(const Factor& factor, const Labels& labels) {
  Dims axes;
  for (const char label : labels) axes.push_back(static_cast<int64_t>(factor.labels.find(label)));
  return axes;
}

/// With the axes of `order`, which has all of its own. The others have size 1.
Term arranged(const Factor& factor, const Labels& order) {
  Dims missing;
  for (int axis = 0; axis < count(order); ++axis) {
    if (!has(factor.labels, order[axis])) missing.push_back(axis);
  }
  const Labels own = only(order, [&](char label) { return has(factor.labels, label); });
  return factor.x.transpose(axes_of(factor, own)).unsqueeze(missing);
}

/// Takes the diagonal wherever a label is repeated.
Factor without_repeats(Factor factor) {
  auto& [x, labels] = factor;
  for (int first = 0; first < count(labels);) {
    const std::size_t second = labels.find(labels[first], first + 1);
    if (second == Labels::npos) {
      ++first;
      continue;
    }
    const Term size = x.size(first);
    x = x.move_axis(static_cast<int64_t>(second), first + 1);
    x = x.reshape({x.shape(0, first), size * size, x.shape(first + 2)});
    x = x.gather(first, size.iota() * (size + 1));
    labels.erase(second, 1);
  }
  return factor;
}

Factor summed_but_for(const Factor& factor, const Labels& kept) {
  const Dims axes = axes_of(factor, only(factor.labels, [&](char c) { return !has(kept, c); }));
  if (axes.empty()) return factor;
  return {factor.x.sum(axes).squeeze(axes),
          only(factor.labels, [&](char c) { return has(kept, c); })};
}

/// The product, summed over the labels that both have and that are not `kept`.
Factor contract(const Factor& a, const Factor& b, const Labels& kept) {
  const Labels batch = only(a.labels, [&](char c) { return has(b.labels, c) && has(kept, c); });
  const Labels inner = only(a.labels, [&](char c) { return has(b.labels, c) && !has(kept, c); });
  const Labels rows = only(a.labels, [&](char c) { return !has(b.labels, c); });
  const Labels columns = only(b.labels, [&](char c) { return !has(a.labels, c); });
  const Labels labels = batch + rows + columns;
  if (inner.empty() || labels == batch) {
    const Labels all = labels + inner;
    return summed_but_for({arranged(a, all) * arranged(b, all), all}, labels);
  }
  Term left = arranged(a, batch + rows + inner);
  Term right = arranged(b, batch + inner + columns);
  const int first = count(batch);
  const int left_inner = first + count(rows);
  const int right_end = first + count(inner);
  if (left->shape().slice(left_inner, left.rank()) != right->shape().slice(first, right_end)) {
    left = left.expand({right.shape(first, right_end)});
    right = right.expand({left.shape(left_inner), right.shape(right_end)});
  }
  const Term y =
      left.reshape({left.shape(0, first), left.numel(first, left_inner), left.numel(left_inner)})
          .with(MatMul{}, {right.reshape({right.shape(0, first), right.numel(first, right_end),
                                          right.numel(right_end)})});
  return {y.reshape({y.shape(0, first), left.shape(first, left_inner), right.shape(right_end)}),
          labels};
}

/// The labels of the ellipsis, and then the letters that appear once, in order.
Labels implicit_result(Labels all) {
  std::ranges::sort(all);
  Labels result =
      only(all, [&](char c) { return c <= kMaxRank || std::ranges::count(all, c) == 1; });
  result.erase(std::unique(result.begin(), result.end()), result.end());
  return result;
}

Node* einsum(NodeImporter& n) {
  std::string equation(n.text("equation"));
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::string terms = equation.substr(0, arrow) + ",";
  check(std::ranges::count(terms, ',') == count(n.inputs()), "\"{}\" does not have {} operands",
        equation, n.inputs().size());

  std::vector<Factor> factors;
  Labels all;
  for (Node* input : n.inputs()) {
    const Term x = n.term(input).widened();
    const std::string text = terms.substr(0, terms.find(','));
    terms.erase(0, text.size() + 1);
    const Labels labels = parse_labels(text, [&](int letters) { return x.rank() - letters; });
    check(count(labels) == x.rank(), "\"{}\" does not fit shape {}", text, x->shape());
    all += labels;
    factors.push_back(without_repeats({x, labels}));
  }
  Labels result = implicit_result(all);
  if (arrow != std::string::npos) {
    const int dots = count(only(result, [](char c) { return c <= kMaxRank; }));
    result = parse_labels(equation.substr(arrow + 2), [&](int /*letters*/) { return dots; });
  }
  for (const char label : result) {
    check(has(all, label) && std::ranges::count(result, label) == 1,
          "the result of \"{}\" has \"{}\" twice, or no operand has it", equation, label);
  }

  Factor product = factors[0];
  for (int i = 1; i < count(factors); ++i) {
    // A factor that shares no label would make an outer product, so it waits for one that does.
    const auto linked = std::find_if(factors.begin() + i, factors.end(), [&](const Factor& next) {
      return next.labels.find_first_of(product.labels) != Labels::npos;
    });
    if (linked != factors.end()) std::rotate(factors.begin() + i, linked, linked + 1);
    Labels kept = result;
    for (const Factor& later : std::span(factors).subspan(i + 1)) kept += later.labels;
    product = contract(summed_but_for(product, kept + factors[i].labels),
                       summed_but_for(factors[i], kept + product.labels), kept);
  }
  return arranged(summed_but_for(product, result), result).cast(n.input(0)->dtype());
}

}  // namespace

void add_einsum_importer(ImporterTable& table) { table.insert({"Einsum", {einsum}}); }

}  // namespace tilecast::onnx
