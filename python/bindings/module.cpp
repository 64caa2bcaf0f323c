#include "ir/error.h"
#include "launch/cli/settings.h"
#include "python/bindings/bindings.h"

namespace pipefit {
namespace {

void translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const std::string text = with_keywords(error.what());
    const nb::object type = nb::module_::import_("pipefit._errors").attr("Error");
    // A message may quote a file that is not UTF-8.
    const nb::object message =
        nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
    if (message.is_valid()) PyErr_SetObject(type.ptr(), message.ptr());
  }
}

}  // namespace
}  // namespace pipefit

NB_MODULE(_native, native) {
  // A notebook may keep objects until the process ends.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(pipefit::translate);
  native.attr("version") = PIPEFIT_VERSION;
  pipefit::bind_model(native);
  pipefit::bind_session(native);
  pipefit::bind_draft(native);
}
