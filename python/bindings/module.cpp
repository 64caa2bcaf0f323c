#include <nanobind/stl/string.h>

#include <cstring>

#include "launch/ranks.h"
#include "python/bindings/bindings.h"

namespace pipefit {
namespace {

namespace nb = nanobind;

void translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("pipefit._errors")
                                .attr(status_of(error) == kDoesNotFit ? "DoesNotFit" : "Error");
    // A message may quote a file that is not UTF-8.
    const nb::object message = nb::steal(PyUnicode_DecodeUTF8(
        error.what(), static_cast<Py_ssize_t>(std::strlen(error.what())), "backslashreplace"));
    if (message.is_valid()) PyErr_SetObject(type.ptr(), message.ptr());
  }
}

void bind_model(nb::module_& native) {
  nb::class_<Model>(native, "Model")
      .def_ro("name", &Model::name)
      .def_ro("mixing", &Model::mixing)
      .def_prop_ro("parameters", &Model::parameter_count);
}

}  // namespace
}  // namespace pipefit

NB_MODULE(_native, native) {
  // A notebook may keep objects until the process ends.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(pipefit::translate);
  native.attr("version") = PIPEFIT_VERSION;
  pipefit::bind_model(native);
  pipefit::bind_draft(native);
}
