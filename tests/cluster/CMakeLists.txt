mm_add_test(cluster_exchange GPU SOURCES test_exchange.c LIBRARIES mm_transport_rig LABELS transport)
mm_add_test(cluster_growth SOURCES test_growth.c LIBRARIES minimoe_layer mm_test_support)

mm_add_test(cluster_placement SOURCES test_placement.c ../../app/launch/host.c ../../app/launch/seat.c
            LIBRARIES mm_transport_rig PkgConfig::hwloc)
target_link_options(cluster_placement PRIVATE LINKER:--wrap=gethostname,--wrap=mm_window_map)
