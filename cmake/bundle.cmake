# Runs during an install, and copies libraries beside ours.

cmake_policy(VERSION 3.25)

# Python, or a package before ours, may have loaded the system's C++ library. That would stand in
# for any other of its name, though it is too old. So the copy gets a name of its own.
function(pipefit_rename_cxx_library folder patchelf)
  set(usual libstdc++.so.6)
  set(own libstdc++-pipefit.so.6)
  if(NOT EXISTS ${folder}/${usual})
    return()
  endif()
  file(RENAME ${folder}/${usual} ${folder}/${own})
  execute_process(COMMAND ${patchelf} --set-soname ${own} ${folder}/${own} COMMAND_ERROR_IS_FATAL ANY)
  file(GLOB binaries ${folder}/*.so* ${folder}/../*.so ${folder}/../pipefit)
  execute_process(COMMAND ${patchelf} --replace-needed ${usual} ${own} ${binaries}
                  COMMAND_ERROR_IS_FATAL ANY)
endfunction()

function(pipefit_bundle program folder patchelf)
  execute_process(COMMAND ldd ${program} OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
  if(listing MATCHES "([^\t ]+) => not found")
    message(FATAL_ERROR "${program} needs ${CMAKE_MATCH_1}, which is gone. Build it again.")
  endif()
  string(REGEX MATCHALL "[^\t /]+ => [^\n]+ \\(0x" lines "${listing}")
  foreach(line IN LISTS lines)
    string(REGEX MATCH "^([^ ]+) => (.+) \\(0x$" line "${line}")
    set(name ${CMAKE_MATCH_1})
    file(REAL_PATH ${CMAKE_MATCH_2} library)
    if(NOT library MATCHES "^(/usr)?/lib(64)?/")
      file(INSTALL ${library} DESTINATION ${folder} RENAME ${name} TYPE PROGRAM)
    endif()
  endforeach()
  set(CMAKE_INSTALL_MANIFEST_FILES ${CMAKE_INSTALL_MANIFEST_FILES} PARENT_SCOPE)
  if(patchelf)
    pipefit_rename_cxx_library($ENV{DESTDIR}${folder} ${patchelf})
  endif()
endfunction()
