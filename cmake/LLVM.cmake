# Finds LLVM, MLIR and LLD 22, and offers them as the statically linked target `tencast_llvm_libraries`.

find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "Tencast needs LLVM 22, but found ${LLVM_PACKAGE_VERSION}; set MLIR_DIR")
endif()
find_package(LLD REQUIRED CONFIG HINTS ${LLVM_LIBRARY_DIR}/cmake/lld)

# Distributions point MLIR's and LLD's archives at the shared libLLVM. A wheel must not need it.
llvm_map_components_to_libnames(llvm_archives ${LLVM_TARGETS_TO_BUILD}
  core support passes target lto dtlto option object objcopy debuginfodwarf frontendopenmp
  debuginfopdb libdriver windowsdriver)
add_library(tencast_llvm_archives INTERFACE)
target_link_libraries(tencast_llvm_archives INTERFACE ${llvm_archives})
foreach(library IN LISTS MLIR_EXPORTED_TARGETS LLD_EXPORTED_TARGETS)
  get_target_property(needs ${library} INTERFACE_LINK_LIBRARIES)
  if(needs)
    list(TRANSFORM needs REPLACE "^LLVM$" tencast_llvm_archives)
    set_target_properties(${library} PROPERTIES INTERFACE_LINK_LIBRARIES "${needs}")
  endif()
endforeach()

add_library(tencast_llvm_libraries INTERFACE)
target_include_directories(tencast_llvm_libraries SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
target_link_libraries(tencast_llvm_libraries INTERFACE
  MLIRArithDialect MLIRFuncDialect MLIRMathDialect MLIRSCFDialect MLIRVectorDialect MLIRLLVMDialect
  MLIRArithToLLVM MLIRControlFlowToLLVM MLIRFuncToLLVM MLIRMathToLLVM MLIRSCFToControlFlow
  MLIRUBToLLVM MLIRVectorToLLVM MLIRReconcileUnrealizedCasts
  MLIRBuiltinToLLVMIRTranslation MLIRLLVMToLLVMIRTranslation MLIRTargetLLVMIRExport
  MLIROptLib MLIRParser MLIRPass MLIRTransforms
  lldCOFF lldELF lldMachO lldWasm tencast_llvm_archives)
