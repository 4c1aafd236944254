//! SQLite exports from nsys.

use stepscope_model::{CallHandles, EventId, Nanoseconds, StreamId};
use stepscope_tests::Recorded;

const SCHEMA: &str = "
    CREATE TABLE StringIds (id, value);
    INSERT INTO StringIds VALUES (1, 'iteration'), (2, 'cudaLaunchKernel_v7000'), (3, 'void lib::add<float>(float *)');
    CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, nameId, correlationId);
    CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, globalPid, deviceId, streamId, correlationId, demangledName);
    INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (110, 115, (1 << 24) + 5, 2, 1), (110, 115, (2 << 24) + 5, 2, 1);
    INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (120, 150, 1 << 24, 0, 7, 1, 3), (120, 190, 2 << 24, 1, 7, 1, 3);";

/// Reads the database that the SQL `statements` create.
fn read_database(statements: &str) -> Result<Recorded, stepscope_profile::Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    rusqlite::Connection::open(&file).unwrap().execute_batch(statements).unwrap();
    Recorded::read(&file)
}

#[test]
fn start_end_ranges_and_interned_names_are_read_and_correlation_ids_are_per_process() {
    let ranges = "
        CREATE TABLE NVTX_EVENTS (start, end, eventType, text, textId, globalTid, endGlobalTid, color);
        INSERT INTO NVTX_EVENTS VALUES
            (100, 130, 60, NULL, 1, (1 << 24) + 5, NULL, NULL),
            (200, 900, 59, 'eval', NULL, (1 << 24) + 5, NULL, 0xFFFFC41D),
            (105, 120, 60, 'queued', NULL, (1 << 24) + 5, (1 << 24) + 6, NULL),
            (100, NULL, 59, 'never closed', NULL, (2 << 24) + 5, NULL, NULL);";
    let recorded = read_database(&format!("{SCHEMA}{ranges}")).unwrap();
    let busy = ["iteration", "never closed", "queued"].map(|name| recorded.range(name).gpu_busy_ns);
    assert_eq!(busy, [Some(Nanoseconds(30)), Some(Nanoseconds(70)), None]);
    let first = &recorded.analysis.workers[0];
    assert_eq!((first.steps.mean_ns, first.other_steps[0].name.as_deref()), (Some(Nanoseconds(50)), Some("eval")));
}

#[test]
fn without_an_nvtx_table_the_kernels_are_still_reported() {
    let recorded = read_database(SCHEMA).unwrap();
    assert_eq!(
        recorded.analysis.workers[1].kernels.as_ref().map(|kernels| (&*kernels[0].name, kernels[0].total_ns)),
        Some(("add", Nanoseconds(70)))
    );
    assert!(recorded.analysis.workers.iter().all(|worker| worker.ranges.is_empty()));
}

#[test]
fn another_database_is_rejected_and_a_view_is_never_executed() {
    assert!(read_database("CREATE TABLE users (name)").unwrap_err().to_string().contains("not an export from nsys"));
    let infinite_view = "CREATE VIEW NVTX_EVENTS AS
        WITH RECURSIVE n(start) AS (SELECT 1 UNION ALL SELECT start + 1 FROM n) SELECT * FROM n;";
    assert_eq!(read_database(&format!("{SCHEMA}{infinite_view}")).unwrap().analysis.workers.len(), 2);
}

#[test]
fn a_range_of_another_domain_nests_unless_it_crosses_a_range_of_the_default_one() {
    let ranges = "
        CREATE TABLE NVTX_EVENTS (start, end, eventType, text, globalTid, domainId);
        INSERT INTO NVTX_EVENTS VALUES
            (100, 200, 59, 'iteration', (1 << 24) + 5, 0),
            (102, 250, 59, 'prefetch', (1 << 24) + 5, 1),
            (105, 130, 59, 'forward', (1 << 24) + 5, 0),
            (108, 120, 59, 'library call', (1 << 24) + 5, 2);";
    let recorded = read_database(&format!("{SCHEMA}{ranges}")).unwrap();
    assert_eq!(
        ["iteration/forward/library call", "prefetch"].map(|path| recorded.range(path).kernels),
        [Some(1), None]
    );
}

#[test]
fn an_event_record_and_a_wait_have_their_streams_and_event() {
    let waits = "
        INSERT INTO StringIds VALUES (4, 'cudaEventRecord_v3020'), (5, 'cudaEventSynchronize_v3020');
        INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (116, 117, (1 << 24) + 5, 4, 2), (118, 160, (1 << 24) + 5, 5, 3);
        CREATE TABLE CUPTI_ACTIVITY_KIND_CUDA_EVENT (globalPid, correlationId, streamId, eventId);
        CREATE TABLE CUPTI_ACTIVITY_KIND_SYNCHRONIZATION (globalPid, correlationId, streamId, eventId);
        INSERT INTO CUPTI_ACTIVITY_KIND_CUDA_EVENT VALUES (1 << 24, 2, 7, 17);
        INSERT INTO CUPTI_ACTIVITY_KIND_SYNCHRONIZATION VALUES (1 << 24, 3, 4294967295, 17);";
    let recorded = read_database(&format!("{SCHEMA}{waits}")).unwrap();
    let handles: Vec<_> = recorded.run.processes[0].timeline.calls.iter().map(|call| call.handles).collect();
    let event = Some(EventId(17));
    let expected =
        [CallHandles::default(), CallHandles { stream: Some(StreamId(7)), event }, CallHandles { stream: None, event }];
    assert_eq!(handles, expected);
}
