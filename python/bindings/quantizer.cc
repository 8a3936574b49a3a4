#include "rotaq/quantizer.h"

#include <algorithm>

#include "arrays.h"
#include "base/check.h"
#include "bindings.h"
#include "rotaq/tiny.h"
#include "settings.h"

namespace rotaq::python {
namespace {

using nb::literals::operator""_a;

// A PreparedQuery, with the size to check its codes' shape by.
struct Prepared {
  PreparedQuery query;
  size_t code_size;
};

void construct(Quantizer* self, int64_t dim, double bits, std::string_view method,
               std::string_view rotation, uint64_t seed, nb::handle center,
               const Channels& outliers) {
  std::vector<float> values;
  if (!center.is_none()) {
    const Vectors given(numpy().attr("asarray")(center, "float32"), "Quantizer: center");
    detail::require(given.single && given.rows.dim > 0, "Quantizer: center must be one vector");
    const auto* first = static_cast<const float*>(given.rows.data);
    values.assign(first, first + given.rows.dim);
  }
  const CodecOptions options{bits, parse_method(method), parse_rotation(rotation), seed,
                             outliers.value_or(std::vector<uint32_t>())};
  const size_t size = to_size(dim, "Quantizer: dim");
  released([&] { new (self) Quantizer(size, options, values); });
}

// Makes an array of this shape, and has `fill` write its values without the GIL.
template <class T, class Fill>
nb::object filled(const Shape& shape, const Fill& fill) {
  const Output<T> out(shape);
  released([&] { fill(out.values); });
  return out.array;
}

nb::object copy_of(std::span<const float> values) {
  const Output<float> out({values.size()});
  std::ranges::copy(values, out.values.begin());
  return out.array;
}

nb::object encode(const Quantizer& self, nb::handle x) {
  const Vectors in(x, "Quantizer.encode: x");
  return filled<uint8_t>(in.shape() + Shape{self.code_size()},
                         [&](auto out) { self.encode(in.rows, out); });
}

nb::object decode(const Quantizer& self, nb::handle codes) {
  const Codes in(codes, self.code_size(), "Quantizer.decode: codes");
  return filled<float>(in.shape + Shape{self.dim()},
                       [&](auto out) { self.decode(in.bytes(), out); });
}

nb::object rotate(const Quantizer& self, nb::handle x) {
  const Vectors in(x, "Quantizer.rotate: x");
  return filled<float>(in.shape() + Shape{self.rotated_dim()},
                       [&](auto out) { self.rotate(in.rows, out); });
}

nb::object inner_products(const Quantizer& self, nb::handle queries, nb::handle codes) {
  const Vectors left(queries, "Quantizer.inner_products: queries");
  const Codes right(codes, self.code_size(), "Quantizer.inner_products: codes");
  return filled<float>(left.shape() + right.shape,
                       [&](auto out) { self.inner_products(left.rows, right.bytes(), out); });
}

Prepared prepare(const Quantizer& self, nb::handle query, std::string_view metric) {
  const Vectors in(query, "Quantizer.prepare: query");
  return {released([&] { return self.prepare(in.rows, parse_metric(metric)); }), self.code_size()};
}

nb::object score(const Prepared& self, nb::handle codes) {
  const Codes in(codes, self.code_size, "PreparedQuery.score: codes");
  return filled<float>(in.shape, [&](auto out) { self.query.score(in.bytes(), out); });
}

nb::object score_codes(const Quantizer& self, nb::handle a, nb::handle b, std::string_view metric) {
  const Codes left(a, self.code_size(), "Quantizer.score_codes: a");
  const Codes right(b, self.code_size(), "Quantizer.score_codes: b");
  return filled<float>(left.shape + right.shape, [&](auto out) {
    self.score_codes(left.bytes(), right.bytes(), parse_metric(metric), out);
  });
}

nb::object codes_from_signs(const Quantizer& self, nb::handle signs) {
  const Codes in(signs, tiny::code_size(self.dim()), "Quantizer.codes_from_signs: signs");
  return filled<uint8_t>(in.shape + Shape{self.code_size()},
                         [&](auto out) { self.codes_from_signs(in.bytes(), out); });
}

}  // namespace

void bind_quantizer(nb::module_& module) {
  nb::class_<Prepared>(module, "PreparedQuery", "A query that scores codes; see Quantizer.prepare.")
      .def("score", score, "codes"_a, "The query's score for each code.");

  nb::class_<Quantizer> bound(module, "Quantizer",
                              "Turns vectors into codes of code_size bytes and back, with no "
                              "training.\n\nA 1-D input gives a result without the leading axis.");
  bound
      .def("__init__", construct, "dim"_a, "bits"_a = 4, "method"_a = "trellis",
           "rotation"_a = "hadamard", "seed"_a = 0, "center"_a = nb::none(),
           "outliers"_a = nb::none())
      .def_prop_ro("rotated_dim", &Quantizer::rotated_dim)
      .def_prop_ro("code_size", &Quantizer::code_size, "The bytes of one code, with its scales.")
      .def_prop_ro("center",
                   [](const Quantizer& self) {
                     return self.center().empty() ? nb::none() : copy_of(self.center());
                   })
      .def_prop_ro(
          "codebook", [](const Quantizer& self) { return copy_of(self.codebook()); },
          "The levels for a coordinate of a rotated unit vector, ascending.")
      .def("encode", encode, "x"_a, "uint8 codes of shape (n, code_size).")
      .def("decode", decode, "codes"_a, "float32 estimates of shape (n, dim).")
      .def("rotate", rotate, "x"_a, "The rotation alone: shape (n, rotated_dim).")
      .def("inner_products", inner_products, "queries"_a, "codes"_a,
           "Estimates of shape (queries, codes), computed on the codes.")
      .def("prepare", prepare, "query"_a, "metric"_a = "ip",
           "Rotate one query once, to score many codes with it.")
      .def("score_codes", score_codes, "a"_a, "b"_a, "metric"_a = "ip",
           "The score of each code of a against each of b.")
      .def("codes_from_signs", codes_from_signs, "signs"_a,
           "Codes of unit vectors, from the bits that rotaq/tiny.h wrote on a device.")
      .def("__repr__", [](nb::handle self) {
        return nb::str(
                   "Quantizer({0.dim}, bits={0.bits}, method={0.method!r}, "
                   "rotation={0.rotation!r}, seed={0.seed})")
            .format(self);
      });
  bind_settings(bound);

  module.def(
      "outlier_channels",
      [](nb::handle sample, double bits) {
        const Vectors in(sample, "outlier_channels: sample");
        return released([&] { return outlier_channels(in.rows, bits); });
      },
      "sample"_a, "bits"_a,
      "The channels with the most energy, as many as a fractional width gives its extra bit to.");
}

}  // namespace rotaq::python
