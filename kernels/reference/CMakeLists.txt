add_library(mm_reference STATIC compare.c forward.c product.c quantise.c router.c)
target_link_libraries(mm_reference PUBLIC mm_base)
