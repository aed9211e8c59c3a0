<?xml version='1.0' encoding='utf-8'?>
<testsuites name="seatrial on toy" time="0.258" tests="6" failures="1" errors="0" skipped="3">
  <testsuite name="queue" time="0.023" timestamp="2026-12-25T15:13:12" tests="6" failures="1" errors="0" skipped="3">
    <properties>
      <property name="site" value="toy" />
      <property name="verdict" value="rejected, 6 of 115 checks (-k 'not killed' /site)" />
      <property name="run" value="d0725x64" />
      <property name="started" value="2026-12-25 15:13 UTC" />
      <property name="queue" value="1.0" />
      <property name="seatrial" value="0.1.0" />
    </properties>
    <testcase classname="queue.test_preflight" name="test_is_reachable" time="0.003" />
    <testcase classname="test_site" name="test_passes" time="0.007">
      <system-out>ok  Wait for 1 GPU to be free  reserved 1 on a
ok  create  file
ok  Clean up  file seatrial-d0725x64-6b2e8f6b-hm3yj-thing
speed: 12.5 GB/s (floor 10 GB/s)
node b unproven: busy
retried: 503
caveat: not under load</system-out>
    </testcase>
    <testcase classname="test_site" name="test_fails" time="0.006">
      <failure message="a card is missing" type="failed">a card is missing
Try: Reseat it.
Rerun: pytest --site toy.yaml test_site.py::test_fails</failure>
      <system-out>node c failed: a card is missing</system-out>
    </testcase>
    <testcase classname="test_site" name="test_is_waived" time="0.003">
      <skipped message="waived: known (failed, waived until 2999-01-01: known)" type="waived">waived: known (failed, waived until 2999-01-01: known)
Rerun: pytest --site toy.yaml test_site.py::test_is_waived</skipped>
    </testcase>
    <testcase classname="test_site" name="test_is_blocked" time="0.002">
      <skipped message="blocked: busy" type="blocked">blocked: busy
Rerun: pytest --site toy.yaml test_site.py::test_is_blocked</skipped>
    </testcase>
    <testcase classname="test_site" name="test_does_not_apply" time="0.002">
      <skipped message="not applicable: absent" type="not_applicable">not applicable: absent
Rerun: pytest --site toy.yaml test_site.py::test_does_not_apply</skipped>
    </testcase>
  </testsuite>
</testsuites>
