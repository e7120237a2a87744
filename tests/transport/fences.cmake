# The software NIC shares the GPU's L2 and forgives a missing fence, so read them off the PTX.
file(READ ${PTX} ptx)
string(REPLACE ";" "" ptx "${ptx}")
# Before CUDA 12.8, a fence that only releases is a whole one.
set(release fence.acq_rel)
if(ptx MATCHES "fence\\.release")
    set(release fence.release)
endif()
string(REPLACE ".entry " ";" kernels "${ptx}")

# Fails unless the kernel holds these instructions in this order.
function(expect_order kernel)
    set(rest "${kernels}")
    list(FILTER rest INCLUDE REGEX "^${kernel}\\(")
    foreach(instruction ${ARGN})
        string(FIND "${rest}" ${instruction} at)
        if(at EQUAL -1)
            message(FATAL_ERROR "${kernel} lacks ${instruction} in the order: ${ARGN}")
        endif()
        math(EXPR at "${at} + 1")
        string(SUBSTRING "${rest}" ${at} -1 rest)
    endforeach()
endfunction()

# WQEs, doorbell record, doorbell and turn, with a fence between each two.
function(expect_gda kernel fence)
    expect_order(${kernel} .v2. bar.warp.sync ${fence} st.relaxed.sys.global.u32 ${fence}
                 st.mmio.relaxed.sys.global.u64 ${release}.gpu atom.relaxed.gpu.global.exch.b64)
endfunction()

expect_gda(gda_gpu_queues fence.acq_rel.gpu)
expect_gda(gda_host_queues fence.acq_rel.sys)
# A warp that waited for its turn may ring for others, whose WQEs it acquired after its first fence.
expect_order(gda_host_queues fence.acq_rel.sys ld.acquire.gpu.global.u64 ${release}.sys
             st.relaxed.sys.global.u32)
set(dbrec st.relaxed.sys.global.u32)
set(doorbell st.mmio.relaxed.sys.global.u64)
expect_order(owner_fenced_dbrec fence.acq_rel.gpu ${dbrec} fence.acq_rel.gpu ${doorbell})
expect_order(owner_fenced_doorbell ${dbrec} fence.acq_rel.sys ${doorbell})
expect_order(owner_sequential ${dbrec} fence.sc.gpu ${doorbell})
expect_order(owner_released ${dbrec} st.release.gpu.global.u64)
set(room ld.acquire.gpu.global.u32)
expect_order(proxy_gpu_window bar.warp.sync ${release}.gpu ${room} st.relaxed.sys.global.b128)
expect_order(proxy_host_window bar.warp.sync ${release}.sys ${room} st.relaxed.sys.global.b128)
expect_order(p2p st.global.cg.v4 bar.warp.sync st.release.sys.global.u64)
expect_order(receiver ld.acquire.sys.global.u64)

# dispatch/: a warp meets before one lane publishes its stores, and after one lane has acquired.
set(meet bar.warp.sync)
set(count atom.acq_rel.gpu.global.add.u32)
set(signalled ld.acquire.sys.global.u64)
set(counted ld.acquire.gpu.global.u32)
expect_order(send_manifest st.global ${meet} st.release.gpu.global.u64)
expect_order(lay_out_wave st.global ${meet} ${count})
expect_order(expand_run ${signalled} ${meet} st.global ${meet} st.release.gpu.global.u32)
expect_order(finish_job ${count} ${count})
expect_order(await_count ${counted})
expect_order(settle_returns ${meet} ${count} ${meet})
expect_order(send_to_peer st.global.cg.v4 ${meet} ${count} ${meet})
# One loop sends the results and then their signals, so a signal's store may stand before the count.
expect_order(send_to_peer ${meet} st.release.sys.global.u64)
expect_order(lead_packets st.release.sys.global.u64 ${meet} ${count})
expect_order(await_own_tiles ${counted} ${signalled} ${meet})
expect_order(await_terms ${signalled} ${counted} ${meet})
expect_order(finish_sending ${meet} ${count} ${meet})

# The fused kernel: TMA refills a stage only after its loads, and lanes meet over a job's orders.
expect_order(mma_stage ldmatrix mma.sync and.b32 ${meet} mbarrier.arrive)
expect_order(orders st. ${meet})
