PRAGMA auto_vacuum = INCREMENTAL;
BEGIN TRANSACTION;
CREATE TABLE definitions (
        job TEXT, digest INTEGER, trigger TEXT, zone TEXT, command TEXT, options TEXT,
        PRIMARY KEY (job, digest)
    ) WITHOUT ROWID;
INSERT INTO "definitions" VALUES('a,b',30497046,'@manual','UTC','true','{}');
INSERT INTO "definitions" VALUES('broken',2693810829,'@manual','UTC','echo no such table >&2; exit 3','{"kill-after": "2s", "notify-command": "***"}');
INSERT INTO "definitions" VALUES('clean',3381963137,'@after export','UTC','echo CLEAN=$PYCRON_IN_ROWS >> $PYCRON_OUTPUT','{"kill-after": "2s"}');
INSERT INTO "definitions" VALUES('comma',1761588800,'@after a,b','UTC','true','{"after-on": "any"}');
INSERT INTO "definitions" VALUES('dawdler',3302592941,'@manual','UTC','sleep 2','{"kill-after": "2s", "slow-after": "500ms"}');
INSERT INTO "definitions" VALUES('doubtful',59028769,'@manual','UTC','test -e trusted || no-such-program; echo done','{"kill-after": "2s"}');
INSERT INTO "definitions" VALUES('export',955316705,'@manual','UTC','echo ROWS=42 >> $PYCRON_OUTPUT','{"kill-after": "2s"}');
INSERT INTO "definitions" VALUES('flaky',775607312,'@manual','UTC','test $PYCRON_ATTEMPT = 2','{"kill-after": "2s", "retries": 1, "retry-delay": "0s"}');
INSERT INTO "definitions" VALUES('hello',2524144842,'0 6 * * 1-5','Europe/Berlin','echo hello; echo world >&2','{"description": "Says: hello, twice", "kill-after": "2s", "tz": "Europe/Berlin", "skip-on": "holidays.txt"}');
INSERT INTO "definitions" VALUES('holder',3492616459,'@manual','UTC','until [ -e go ]; do sleep 0.1; done','{"kill-after": "2s", "lock": "db"}');
INSERT INTO "definitions" VALUES('known',515223598,'@manual','UTC','exit 1','{"kill-after": "2s"}');
INSERT INTO "definitions" VALUES('load',4203283050,'@after prices','UTC','case $PYCRON_SCHEDULED_AT in 2026-12-03*) until [ -e go ]; do sleep 0.1; done; esac; echo $PYCRON_SCHEDULED_AT >> loaded.txt','{"kill-after": "2s", "lock": "warehouse"}');
INSERT INTO "definitions" VALUES('mended',2609766792,'@manual','UTC','test -e mended','{"kill-after": "2s"}');
INSERT INTO "definitions" VALUES('patient',2084129058,'@manual','UTC','exit 1','{"kill-after": "2s", "retries": 2, "retry-delay": "15000d", "retry-backoff": 1.5, "retry-max-delay": "15000d"}');
INSERT INTO "definitions" VALUES('prices',2426095351,'0 2 * * *','UTC','case $PYCRON_SCHEDULED_AT in 2026-12-01*) exit 4; esac; echo $PYCRON_SCHEDULED_AT >> prices.txt','{"kill-after": "2s", "skip-codes": [4]}');
INSERT INTO "definitions" VALUES('rescue',1607825286,'@after broken','UTC','echo rescued','{"kill-after": "2s", "after-on": "failure"}');
INSERT INTO "definitions" VALUES('retired',777377935,'@manual','UTC','echo goodbye','{"kill-after": "2s"}');
INSERT INTO "definitions" VALUES('slow',2922450993,'@manual','UTC','sleep 60','{"timeout": "300ms", "kill-after": "2s"}');
INSERT INTO "definitions" VALUES('split',767341785,'@manual','UTC','test $PYCRON_SHARD != 1','{"kill-after": "2s", "shards": 3}');
INSERT INTO "definitions" VALUES('tick',2332661331,'* * * * * *','UTC','echo tick >> ticks.txt','{"kill-after": "2s", "overlap": "skip", "catch-up": "latest", "catch-up-within": "1h"}');
INSERT INTO "definitions" VALUES('words',2352852716,'@manual','UTC','echo ''two words''','{"timeout": "10m"}');
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT);
INSERT INTO "facts" VALUES('scheduler','{"pid":28213,"token":"64632c9b0477001d","node":"depot-1","version":"0.2.0","timezone":"UTC","files":["/tmp/depot/crontab.txt","/tmp/depot/jobs.toml"],"reading":{"system":false,"dialect":"pycron","discover":false,"spool":null},"errors":[],"started_at":1799078687.938142}');
CREATE TABLE inbox (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, priority INTEGER, lock TEXT, due REAL,
        spec TEXT, delayed INTEGER
    );
INSERT INTO "inbox" VALUES(1,'task-2e6cb2d4d5',0,'',1.79907869705126309395e+09,'{"command": "sh -c ''echo queued task >> ran.txt''", "program": ["sh", "-c", "echo queued task >> ran.txt"], "options": {"cwd": "/tmp/depot"}}',0);
INSERT INTO "inbox" VALUES(2,'task-8bcad6cf7e',0,'',3.09507869715871191025e+09,'{"command": "echo delayed", "program": ["echo", "delayed"], "options": {"cwd": "/tmp/depot"}}',1);
CREATE TABLE job_states (
        job TEXT PRIMARY KEY, signature INTEGER, since INTEGER, mark INTEGER, due NUMERIC,
        hold INTEGER, paused_until REAL, succeeded INTEGER, failed INTEGER, timed_out INTEGER,
        killed INTEGER, interrupted INTEGER, skipped INTEGER, missed INTEGER, streak INTEGER,
        alerted_at REAL, last_run INTEGER, last_success REAL, recent TEXT, started_through NUMERIC,
        succeeded_through NUMERIC, done_at REAL, waiting_since REAL, successes INTEGER,
        silent_successes INTEGER, pause_set_at NUMERIC, ended_through NUMERIC, watch TEXT,
        pipeline TEXT, left_out TEXT
    ) WITHOUT ROWID;
INSERT INTO "job_states" VALUES('',0,0,0,NULL,0,NULL,1,1,0,0,0,0,0,1,NULL,28,1.79907869340312814713e+09,'+F',0,0,NULL,NULL,0,0,1.7990786883977355957e+09,0,NULL,NULL,NULL);
INSERT INTO "job_states" VALUES('a,b',1289351749,1799078683,1799078683,NULL,0,NULL,1,0,0,0,0,0,0,0,NULL,24,1.79907869279868507385e+09,'+',1.79907869279026126862e+09,1.79907869279026126862e+09,1.79907869279878973961e+09,NULL,1,1,0,1.79907869279026126862e+09,NULL,NULL,NULL);
INSERT INTO "job_states" VALUES('broken',1289351749,1799078683,1799078683,NULL,0,NULL,0,1,0,0,0,0,0,1,1.79907868872903585434e+09,8,NULL,'F',1.79907868872339844704e+09,0,NULL,NULL,0,0,0,1.79907868872339844704e+09,'{"concerns":[{"kind":"failing","job":"broken","reason":{"why":"last_failed","details":{"run":8,"ending":"failed: exit 3"}},"since":1799078688.7290359,"entry":{"run":{"id":8,"slot":8,"job":"broken","scheduled_at":1799078688.7233984,"cause":"manual","state":"failed","owner":"64632c9b0477001d","node":"depot-1","definition":2693810829,"pid":28283,"started_at":1799078688.7271404,"ended_at":1799078688.728956,"exit":{"code":3,"cpu_seconds":0.000433,"max_rss":21274625,"output_bytes":14}}},"alerted_at":1799078688.7290359}]}',NULL,NULL);
INSERT INTO "job_states" VALUES('clean',7390888453,1799078683,1799078683,NULL,0,NULL,1,0,0,0,0,0,0,0,NULL,32,1.79907869413882088661e+09,'+',1.79907869412199902534e+09,1.79907869412199902534e+09,1.79907869413899636269e+09,NULL,1,1,0,1.79907869412199902534e+09,NULL,NULL,NULL);
INSERT INTO "job_states" VALUES('comma',5808988191,1799078683,1799078683,NULL,0,NULL,1,0,0,0,0,0,0,0,NULL,25,1.7990786928115170002e+09,'+',1.79907869279026126862e+09,1.79907869279026126862e+09,1.79907869281154036522e+09,NULL,1,1,0,1.79907869279026126862e+09,NULL,NULL,NULL);
INSERT INTO "job_states" VALUES('dawdler',1289351749,1799078683,1799078683,NULL,0,NULL,1,0,0,0,0,0,0,0,NULL,13,1.79907869116332507133e+09,'+',1.79907868915658521652e+09,1.79907868915658521652e+09,1.7990786911633617878e+09,NULL,1,1,0,1.79907868915658521652e+09,'{"concerns":[{"kind":"slow","job":"dawdler","reason":{"why":"over_slow_after","details":{"run":13,"limit":"500ms"}},"since":1799078689.6577206,"entry":{"run":{"id":13,"slot":13,"job":"dawdler","scheduled_at":1799078689.1565852,"cause":"manual","state":"running","owner":"64632c9b0477001d","node":"depot-1","definition":3302592941,"pid":28307,"started_at":1799078689.1577206}},"alerted_at":1799078689.6578102,"cleared_at":1799078691.1633618}]}',NULL,NULL);
INSERT INTO "job_states" VALUES('doubtful',1289351749,1799078683,1799078683,NULL,0,NULL,2,0,0,0,0,0,0,0,1.79907869261575913429e+09,23,1.79907869261571598053e+09,'++',1.79907869260476398468e+09,1.79907869260476398468e+09,1.79907869261575913429e+09,NULL,1,1,0,1.79907869260476398468e+09,'{"concerns":[{"kind":"suspect","job":"doubtful","reason":{"why":"false_success","details":{"run":23,"line":"/bin/sh: 1: no-such-program: not found"}},"since":1799078692.6157591,"entry":{"run":{"id":23,"slot":23,"job":"doubtful","scheduled_at":1799078692.604764,"cause":"manual","state":"succeeded","owner":"64632c9b0477001d","node":"depot-1","definition":59028769,"pid":28474,"started_at":1799078692.6108553,"ended_at":1799078692.615716,"warning":"/bin/sh: 1: no-such-program: not found","exit":{"code":0,"cpu_seconds":0.000742,"max_rss":21667841,"output_bytes":44}}},"lines":[2285809843],"alerted_at":1799078692.6157591}]}',NULL,NULL);
INSERT INTO "job_states" VALUES('export',1289351749,1799078683,1799078683,NULL,0,NULL,1,0,0,0,0,0,0,0,NULL,31,1.79907869412776446342e+09,'+',1.79907869412199902534e+09,1.79907869412199902534e+09,1.79907869412795567513e+09,NULL,1,1,0,1.79907869412199902534e+09,NULL,NULL,NULL);
INSERT INTO "job_states" VALUES('flaky',1289351749,1799078683,1799078683,NULL,0,NULL,1,1,0,0,0,0,0,0,NULL,16,1.79907869192742228508e+09,'F+',1.79907869191195678711e+09,1.79907869191195678711e+09,1.7990786919274430275e+09,NULL,1,1,0,1.79907869191195678711e+09,NULL,NULL,NULL);
INSERT INTO "job_states" VALUES('hello',2618496207,1799078683,1799078683,1799125200,0,NULL,1,0,0,0,0,0,0,0,NULL,7,1.79907868847962975502e+09,'+',1.79907868846956920624e+09,1.79907868846956920624e+09,1.79907868847965860367e+09,NULL,1,0,0,1.79907868846956920624e+09,NULL,NULL,NULL);
INSERT INTO "job_states" VALUES('holder',1289351749,1799078683,1799078683,NULL,0,NULL,0,0,0,0,0,0,0,0,NULL,NULL,NULL,'',1.79907869387067651749e+09,0,NULL,NULL,0,0,0,0,NULL,NULL,NULL);
INSERT INTO "job_states" VALUES('index',7390888453,1799078683,1799078683,NULL,0,NULL,0,0,0,0,0,0,0,0,NULL,NULL,NULL,'',0,0,NULL,1.79907869412795567513e+09,0,0,0,0,NULL,NULL,NULL);
INSERT INTO "job_states" VALUES('known',1289351749,1799078683,1799078683,NULL,0,NULL,0,1,0,0,0,0,0,1,1.79907868899110341072e+09,11,NULL,'F',1.79907868898700118065e+09,0,NULL,NULL,0,0,0,1.79907868898700118065e+09,'{"concerns":[{"kind":"failing","job":"known","reason":{"why":"last_failed","details":{"run":11,"ending":"failed: exit 1"}},"since":1799078688.9911034,"entry":{"run":{"id":11,"slot":11,"job":"known","scheduled_at":1799078688.9870012,"cause":"manual","state":"failed","owner":"64632c9b0477001d","node":"depot-1","definition":515223598,"pid":28299,"started_at":1799078688.9880707,"ended_at":1799078688.9910724,"exit":{"code":1,"cpu_seconds":0.000668,"max_rss":21405697}}},"is_quiet":true,"acked_until":100000000000.0,"alerted_at":1799078688.9911034}]}',NULL,NULL);
INSERT INTO "job_states" VALUES('load',7805702163,1799078683,1799078683,NULL,0,NULL,1,0,0,0,0,1,0,0,NULL,38,1.79907869449299669266e+09,'-+',1796263200,1796176800,1796176800.0,NULL,1,1,0,1796176800,NULL,NULL,NULL);
INSERT INTO "job_states" VALUES('loud',1960717314,1799078683,1799078683,NULL,0,NULL,0,0,0,0,0,0,0,0,NULL,NULL,NULL,'',0,0,NULL,NULL,0,0,0,0,NULL,NULL,NULL);
INSERT INTO "job_states" VALUES('mended',1289351749,1799078683,1799078683,NULL,0,NULL,1,1,0,0,0,0,0,0,NULL,26,1.79907869315055918694e+09,'F+',1.79907868884912824631e+09,1.79907868884912824631e+09,1.79907868884912824631e+09,NULL,1,1,0,1.79907868884912824631e+09,'{"concerns":[{"kind":"failing","job":"mended","reason":{"why":"guard_refused","details":{"run":10}},"since":1799078688.8551977,"entry":{"run":{"id":10,"slot":10,"job":"mended","scheduled_at":1799078688.8491282,"cause":"manual","state":"failed","owner":"64632c9b0477001d","node":"depot-1","definition":2609766792,"pid":28292,"started_at":1799078688.8508635,"ended_at":1799078688.855172,"exit":{"code":1,"cpu_seconds":0.000555,"max_rss":21405697}}},"is_guard":true,"is_quiet":true,"cleared_at":1799078693.150584}]}',NULL,NULL);
INSERT INTO "job_states" VALUES('nightly',809596965,1799078683,1799078687,1799110800,1799078748,3095078688.20523,0,0,0,0,0,0,0,0,NULL,NULL,NULL,'',0,0,NULL,NULL,0,0,1.79907868821069359779e+09,0,NULL,NULL,NULL);
INSERT INTO "job_states" VALUES('off',5406063018,1799078683,1799078683,NULL,0,NULL,0,0,0,0,0,0,0,0,NULL,NULL,NULL,'',0,0,NULL,NULL,0,0,0,0,NULL,NULL,NULL);
INSERT INTO "job_states" VALUES('patient',1289351749,1799078683,1799078683,NULL,0,NULL,0,1,0,0,0,0,0,0,NULL,17,NULL,'F',1.79907869202909421921e+09,0,NULL,NULL,0,0,0,0,NULL,NULL,NULL);
INSERT INTO "job_states" VALUES('prices',2578259295,1799078683,1799078683,1799114400,0,NULL,2,0,0,0,0,1,0,0,NULL,39,1.79907869449896144867e+09,'-++',1796263200,1796263200,1796176800.0,NULL,2,2,0,1796263200,NULL,'{"backfill":{"trigger":"0 2 * * *","zone":"UTC","dialect":"pycron","hold":0,"spans":[{"first":1796349600,"last":1796436000}],"total":5,"last_success":1796263200,"started_at":1799078694.4568722,"going":[1796263200],"done":2}}',NULL);
INSERT INTO "job_states" VALUES('publish',961160739,1799078683,1799078683,NULL,0,NULL,0,0,0,0,0,0,0,0,NULL,NULL,NULL,'',0,0,NULL,NULL,0,0,0,0,NULL,'{"endings":[{"job":"clean","first":1799078694.121999,"last":1799078694.121999,"state":"succeeded","values":{"CLEAN":"42"}}]}',NULL);
INSERT INTO "job_states" VALUES('rescue',7765091311,1799078683,1799078683,NULL,0,NULL,1,0,0,0,0,0,0,0,NULL,9,1.7990786887352232933e+09,'+',1.79907868872339844704e+09,1.79907868872339844704e+09,1.79907868873524808884e+09,NULL,1,1,0,1.79907868872339844704e+09,NULL,NULL,NULL);
INSERT INTO "job_states" VALUES('retired',0,1799078683,1799078683,NULL,0,NULL,1,0,0,0,0,0,0,0,NULL,1,1.79907868338643121719e+09,'+',1.79907868338287329674e+09,1.79907868338287329674e+09,1.79907868338646173477e+09,NULL,1,1,0,1.79907868338287329674e+09,NULL,NULL,NULL);
INSERT INTO "job_states" VALUES('slow',1289351749,1799078683,1799078683,NULL,0,NULL,0,0,1,0,0,0,0,1,1.79907869175186610222e+09,14,NULL,'T',1.79907869139037108421e+09,0,NULL,NULL,0,0,0,1.79907869139037108421e+09,'{"concerns":[{"kind":"failing","job":"slow","reason":{"why":"last_failed","details":{"run":14,"ending":"timed out: hit timeout (300ms)"}},"since":1799078691.751866,"entry":{"run":{"id":14,"slot":14,"job":"slow","scheduled_at":1799078691.390371,"cause":"manual","state":"timed_out","owner":"64632c9b0477001d","node":"depot-1","definition":2922450993,"pid":28417,"started_at":1799078691.391455,"ended_at":1799078691.751828,"reason":{"why":"timeout","details":{"limit":"300ms"}},"exit":{"signal":15,"cpu_seconds":0.000592,"max_rss":21536769}}},"alerted_at":1799078691.751866}]}',NULL,NULL);
INSERT INTO "job_states" VALUES('split',1289351749,1799078683,1799078683,NULL,0,NULL,2,1,0,0,0,0,0,1,NULL,21,1799078692.16984,'+F+',1.79907869215761518478e+09,0,NULL,NULL,0,0,0,1.79907869215761518478e+09,'{"concerns":[{"kind":"failing","job":"split","reason":{"why":"guard_refused","details":{"run":20}},"since":1799078692.1698582,"entry":{"run":{"id":20,"slot":19,"job":"split","scheduled_at":1799078692.1576152,"cause":"manual","state":"failed","shard":1,"owner":"64632c9b0477001d","node":"depot-1","definition":767341785,"pid":28452,"started_at":1799078692.1676676,"ended_at":1799078692.1698308,"exit":{"code":1,"cpu_seconds":0.000377,"max_rss":21667841}}},"is_guard":true,"is_quiet":true}]}',NULL,NULL);
INSERT INTO "job_states" VALUES('summary',7246941137,1799078683,1799078683,1799132400,0,NULL,0,0,0,0,0,0,0,0,NULL,NULL,NULL,'',0,0,NULL,NULL,0,0,0,0,NULL,NULL,NULL);
INSERT INTO "job_states" VALUES('tick',3974694621,1799078683,1799078696,1799078697,0,100000000000.0,3,0,0,0,0,8,2,0,NULL,6,1.79907868802280330658e+09,'+M++-',1799078688,1799078688,1.79907868802284789085e+09,NULL,3,3,1.79907868815755438805e+09,1799078696,NULL,NULL,NULL);
INSERT INTO "job_states" VALUES('unwritten',1289351749,1799078683,1799078683,NULL,0,NULL,0,0,0,0,0,0,0,0,NULL,NULL,NULL,'',0,0,NULL,NULL,0,0,0,0,NULL,NULL,NULL);
INSERT INTO "job_states" VALUES('waiter',1289351749,1799078683,1799078683,NULL,0,NULL,0,0,0,0,0,0,0,0,NULL,NULL,NULL,'',0,0,NULL,1.7990786940106856823e+09,0,0,0,0,NULL,NULL,NULL);
INSERT INTO "job_states" VALUES('words',1289351749,1799078683,1799078683,NULL,0,NULL,1,0,0,0,0,0,0,0,NULL,22,1.79907869228971648216e+09,'+',1.7990786922812795639e+09,1.7990786922812795639e+09,1.79907869228976106644e+09,NULL,1,1,0,1.7990786922812795639e+09,NULL,NULL,NULL);
CREATE TABLE jobs (
        position INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, trigger TEXT, zone TEXT,
        dialect TEXT, command TEXT, file TEXT, line INTEGER, options TEXT, sources TEXT,
        left_out TEXT
    );
INSERT INTO "jobs" VALUES(1,'hello','0 6 * * 1-5','Europe/Berlin','pycron','echo hello; echo world >&2','crontab.txt',4,'{"description": "Says: hello, twice", "kill-after": "2s", "tz": "Europe/Berlin", "skip-on": "holidays.txt"}','{"description": "job", "kill-after": "file", "tz": "job", "skip-on": "job"}','[[1829602800,1829861999,"skip-on","holidays.txt","Christmas"]]');
INSERT INTO "jobs" VALUES(2,'broken','@manual','UTC','pycron','echo no such table >&2; exit 3','crontab.txt',6,'{"kill-after": "2s", "notify-command": "***"}','{"kill-after": "file", "notify-command": "job"}','[]');
INSERT INTO "jobs" VALUES(3,'mended','@manual','UTC','pycron','test -e mended','crontab.txt',8,'{"kill-after": "2s"}','{"kill-after": "file"}','[]');
INSERT INTO "jobs" VALUES(4,'known','@manual','UTC','pycron','exit 1','crontab.txt',10,'{"kill-after": "2s"}','{"kill-after": "file"}','[]');
INSERT INTO "jobs" VALUES(5,'doubtful','@manual','UTC','pycron','test -e trusted || no-such-program; echo done','crontab.txt',12,'{"kill-after": "2s"}','{"kill-after": "file"}','[]');
INSERT INTO "jobs" VALUES(6,'dawdler','@manual','UTC','pycron','sleep 2','crontab.txt',14,'{"kill-after": "2s", "slow-after": "500ms"}','{"kill-after": "file", "slow-after": "job"}','[]');
INSERT INTO "jobs" VALUES(7,'slow','@manual','UTC','pycron','sleep 60','crontab.txt',16,'{"timeout": "300ms", "kill-after": "2s"}','{"timeout": "job", "kill-after": "file"}','[]');
INSERT INTO "jobs" VALUES(8,'flaky','@manual','UTC','pycron','test $PYCRON_ATTEMPT = 2','crontab.txt',18,'{"kill-after": "2s", "retries": 1, "retry-delay": "0s"}','{"kill-after": "file", "retries": "job", "retry-delay": "job"}','[]');
INSERT INTO "jobs" VALUES(9,'patient','@manual','UTC','pycron','exit 1','crontab.txt',20,'{"kill-after": "2s", "retries": 2, "retry-delay": "15000d", "retry-backoff": 1.5, "retry-max-delay": "15000d"}','{"kill-after": "file", "retries": "job", "retry-delay": "job", "retry-backoff": "job", "retry-max-delay": "job"}','[]');
INSERT INTO "jobs" VALUES(10,'split','@manual','UTC','pycron','test $PYCRON_SHARD != 1','crontab.txt',22,'{"kill-after": "2s", "shards": 3}','{"kill-after": "file", "shards": "job"}','[]');
INSERT INTO "jobs" VALUES(11,'tick','* * * * * *','UTC','pycron','echo tick >> ticks.txt','crontab.txt',24,'{"kill-after": "2s", "overlap": "skip", "catch-up": "latest", "catch-up-within": "1h"}','{"kill-after": "file", "overlap": "job", "catch-up": "job", "catch-up-within": "job"}','[]');
INSERT INTO "jobs" VALUES(12,'nightly','0 1 * * *','UTC','pycron','echo nightly','crontab.txt',26,'{"kill-after": "2s", "starts": "2020-01-01", "ends": "2068-01-01", "jitter": "10m", "initial-delay": "1m"}','{"kill-after": "file", "starts": "job", "ends": "job", "jitter": "job", "initial-delay": "job"}','[[-1099511627776,1577836799,"starts","2020-01-01",""],[3092688000,1099511627776,"ends","2068-01-01",""]]');
INSERT INTO "jobs" VALUES(13,'off','0 4 * * *','UTC','pycron','echo off','crontab.txt',28,'{"enabled": false, "kill-after": "2s", "priority": -3, "nice": 5, "late-after": "none", "slow-after": "none", "stale-after": "2d"}','{"enabled": "job", "kill-after": "file", "priority": "job", "nice": "job", "late-after": "job", "slow-after": "job", "stale-after": "job"}','[]');
INSERT INTO "jobs" VALUES(14,'loud','0 5 * * *','UTC','pycron','echo loud','crontab.txt',33,'{"enabled": false, "secrets": ["DB", "-PAGE_TOKEN"], "mask": false, "pipefail": true, "max-output": "64K", "success-codes": [0, 2], "max-memory": "1G", "max-cpu-time": "1h30m", "notify": ["env:ALERTS", "json://***"], "notify-on": ["failure", "missed"], "notify-after": 3, "ping": ["http://***"], "mail-on": "failure", "nodes": "all", "tags": ["gpu", "eu"], "on-cut-off": "stop"}','{"enabled": "job", "kill-after": "job", "secrets": "job", "mask": "job", "pipefail": "job", "max-output": "job", "success-codes": "job", "max-memory": "job", "max-cpu-time": "job", "notify": "job", "notify-on": "job", "notify-after": "job", "ping": "job", "mail-on": "job", "nodes": "job", "tags": "job", "on-cut-off": "job"}','[]');
INSERT INTO "jobs" VALUES(15,'holder','@manual','UTC','pycron','until [ -e go ]; do sleep 0.1; done','crontab.txt',36,'{"kill-after": "2s", "lock": "db"}','{"kill-after": "file", "lock": "job"}','[]');
INSERT INTO "jobs" VALUES(16,'waiter','@manual','UTC','pycron','echo waiter >> ran.txt','crontab.txt',38,'{"kill-after": "2s", "lock": "db"}','{"kill-after": "file", "lock": "job"}','[]');
INSERT INTO "jobs" VALUES(17,'export','@manual','UTC','pycron','echo ROWS=42 >> $PYCRON_OUTPUT','crontab.txt',41,'{"kill-after": "2s"}','{"kill-after": "file"}','[]');
INSERT INTO "jobs" VALUES(18,'clean','@after export','UTC','pycron','echo CLEAN=$PYCRON_IN_ROWS >> $PYCRON_OUTPUT','crontab.txt',43,'{"kill-after": "2s"}','{"kill-after": "file"}','[]');
INSERT INTO "jobs" VALUES(19,'index','@after export','UTC','pycron','echo index $PYCRON_IN_ROWS >> ran.txt','crontab.txt',45,'{"kill-after": "2s", "lock": "db"}','{"kill-after": "file", "lock": "job"}','[]');
INSERT INTO "jobs" VALUES(20,'publish','@after clean,index','UTC','pycron','echo publish $PYCRON_IN_CLEAN >> ran.txt','crontab.txt',47,'{"kill-after": "2s"}','{"kill-after": "file"}','[]');
INSERT INTO "jobs" VALUES(21,'rescue','@after broken','UTC','pycron','echo rescued','crontab.txt',49,'{"kill-after": "2s", "after-on": "failure"}','{"kill-after": "file", "after-on": "job"}','[]');
INSERT INTO "jobs" VALUES(22,'summary','0 7 * * *','UTC','pycron','echo summary','crontab.txt',51,'{"kill-after": "2s", "needs": ["prices", "hello"]}','{"kill-after": "file", "needs": "job"}','[]');
INSERT INTO "jobs" VALUES(23,'prices','0 2 * * *','UTC','pycron','case $PYCRON_SCHEDULED_AT in 2026-12-01*) exit 4; esac; echo $PYCRON_SCHEDULED_AT >> prices.txt','crontab.txt',54,'{"kill-after": "2s", "skip-codes": [4]}','{"kill-after": "file", "skip-codes": "job"}','[]');
INSERT INTO "jobs" VALUES(24,'load','@after prices','UTC','pycron','case $PYCRON_SCHEDULED_AT in 2026-12-03*) until [ -e go ]; do sleep 0.1; done; esac; echo $PYCRON_SCHEDULED_AT >> loaded.txt','crontab.txt',56,'{"kill-after": "2s", "lock": "warehouse"}','{"kill-after": "file", "lock": "job"}','[]');
INSERT INTO "jobs" VALUES(25,'unwritten','@manual','UTC','pycron','echo unwritten $PYCRON_ATTEMPT >> ran.txt; until [ -e go ]; do sleep 0.1; done','crontab.txt',59,'{"kill-after": "2s", "retries": 1, "retry-delay": "0s"}','{"kill-after": "file", "retries": "job", "retry-delay": "job"}','[]');
INSERT INTO "jobs" VALUES(26,'words','@manual','UTC','pycron','echo ''two words''','jobs.toml',1,'{"timeout": "10m"}','{"timeout": "job"}','[]');
INSERT INTO "jobs" VALUES(27,'a,b','@manual','UTC','pycron','true','jobs.toml',6,'{}','{}','[]');
INSERT INTO "jobs" VALUES(28,'comma','@after a,b','UTC','pycron','true','jobs.toml',10,'{"after-on": "any"}','{"after-on": "job"}','[]');
CREATE TABLE landmarks (
        job TEXT, is_good INTEGER, run INTEGER, slot INTEGER, started_at REAL, owner TEXT,
        node TEXT, definition INTEGER, version TEXT, variables INTEGER, files TEXT,
        PRIMARY KEY (job, is_good)
    ) WITHOUT ROWID;
INSERT INTO "landmarks" VALUES('a,b',1,24,24,1.79907869279149198532e+09,'64632c9b0477001d','depot-1',30497046,'0.2.0',3648567564591778154,NULL);
INSERT INTO "landmarks" VALUES('broken',0,8,8,1.79907868872714042664e+09,'64632c9b0477001d','depot-1',2693810829,'0.2.0',3648567564591778154,NULL);
INSERT INTO "landmarks" VALUES('clean',1,32,32,1.79907869413094878197e+09,'64632c9b0477001d','depot-1',3381963137,'0.2.0',3648567564591778154,NULL);
INSERT INTO "landmarks" VALUES('comma',1,25,25,1.79907869279980421066e+09,'64632c9b0477001d','depot-1',1761588800,'0.2.0',3648567564591778154,NULL);
INSERT INTO "landmarks" VALUES('dawdler',1,13,13,1.7990786891577205658e+09,'64632c9b0477001d','depot-1',3302592941,'0.2.0',3648567564591778154,NULL);
INSERT INTO "landmarks" VALUES('doubtful',0,23,23,1.79907869261085534096e+09,'64632c9b0477001d','depot-1',59028769,'0.2.0',3648567564591778154,'[]');
INSERT INTO "landmarks" VALUES('doubtful',1,2,2,1.79907868373619103432e+09,'14e0b8721ecaac71','depot-1',59028769,'0.2.0',3648567564591778154,NULL);
INSERT INTO "landmarks" VALUES('export',1,31,31,1.79907869412307786942e+09,'64632c9b0477001d','depot-1',955316705,'0.2.0',3648567564591778154,NULL);
INSERT INTO "landmarks" VALUES('flaky',1,16,15,1.79907869192296862602e+09,'64632c9b0477001d','depot-1',775607312,'0.2.0',3648567564591778154,NULL);
INSERT INTO "landmarks" VALUES('hello',1,7,7,1.79907868847137308121e+09,'64632c9b0477001d','depot-1',2524144842,'0.2.0',3648567564591778154,NULL);
INSERT INTO "landmarks" VALUES('known',0,11,11,1.79907868898807072639e+09,'64632c9b0477001d','depot-1',515223598,'0.2.0',3648567564591778154,NULL);
INSERT INTO "landmarks" VALUES('load',1,38,38,1.79907869448749446869e+09,'64632c9b0477001d','depot-1',4203283050,'0.2.0',3648567564591778154,NULL);
INSERT INTO "landmarks" VALUES('mended',1,26,26,1.79907869314948153496e+09,'64632c9b0477001d','depot-1',2609766792,'0.2.0',3648567564591778154,NULL);
INSERT INTO "landmarks" VALUES('patient',0,17,17,1.79907869203308343887e+09,'64632c9b0477001d','depot-1',2084129058,'0.2.0',3648567564591778154,NULL);
INSERT INTO "landmarks" VALUES('prices',1,39,39,1.7990786944939365387e+09,'64632c9b0477001d','depot-1',2426095351,'0.2.0',3648567564591778154,NULL);
INSERT INTO "landmarks" VALUES('rescue',1,9,9,1.79907868873062181473e+09,'64632c9b0477001d','depot-1',1607825286,'0.2.0',3648567564591778154,NULL);
INSERT INTO "landmarks" VALUES('retired',1,1,1,1.79907868338446259499e+09,'14e0b8721ecaac71','depot-1',777377935,'0.2.0',3648567564591778154,NULL);
INSERT INTO "landmarks" VALUES('slow',0,14,14,1.79907869139145493507e+09,'64632c9b0477001d','depot-1',2922450993,'0.2.0',3648567564591778154,NULL);
INSERT INTO "landmarks" VALUES('split',0,20,19,1.79907869216766762733e+09,'64632c9b0477001d','depot-1',767341785,'0.2.0',3648567564591778154,NULL);
INSERT INTO "landmarks" VALUES('tick',1,6,6,1.79907868801100516319e+09,'64632c9b0477001d','depot-1',2332661331,'0.2.0',3648567564591778154,NULL);
INSERT INTO "landmarks" VALUES('words',1,22,22,1.79907869228226947784e+09,'64632c9b0477001d','depot-1',2352852716,'0.2.0',3648567564591778154,NULL);
CREATE TABLE notes (
        id INTEGER PRIMARY KEY, at REAL, level TEXT, text TEXT, topic TEXT, job TEXT
    );
INSERT INTO "notes" VALUES(1,1.79907868325607609749e+09,'info','started: pycron 0.2.0, pid 27854, UTC, journal in /tmp/depot/state','started','');
INSERT INTO "notes" VALUES(2,1.79907868325618219376e+09,'info','loaded 29 jobs','loaded','');
INSERT INTO "notes" VALUES(3,1.79907868338287329674e+09,'info','triggered run 1, by root','trigger','retired');
INSERT INTO "notes" VALUES(4,1.79907868373518919945e+09,'info','triggered run 2, by root','trigger','doubtful');
INSERT INTO "notes" VALUES(5,1.79907868793828725815e+09,'warning','the last scheduler (pid 27854) died without recording a stop','crashed','');
INSERT INTO "notes" VALUES(6,1.7990786879382994175e+09,'info','started: pycron 0.2.0, pid 28213, UTC, journal in /tmp/depot/state','started','');
INSERT INTO "notes" VALUES(7,1.79907868793903541565e+09,'info','loaded 29 jobs','loaded','');
INSERT INTO "notes" VALUES(8,1.79907868808978915215e+09,'info','reloaded 28 jobs: 1 removed','reloaded','');
INSERT INTO "notes" VALUES(9,1.79907868808979320526e+09,'info','removed by a reload','removed','retired');
INSERT INTO "notes" VALUES(10,1.79907868815755438805e+09,'info','paused, by root','pause','tick');
INSERT INTO "notes" VALUES(11,1.79907868821069359779e+09,'info','paused for 15000d, by root','pause','nightly');
INSERT INTO "notes" VALUES(12,1.79907868826505303383e+09,'info','paused everything, by root','pause','');
INSERT INTO "notes" VALUES(13,1.7990786883977355957e+09,'info','resumed everything, by root','resume','');
INSERT INTO "notes" VALUES(14,1.79907868846956920624e+09,'info','triggered run 7, by root','trigger','hello');
INSERT INTO "notes" VALUES(15,1.79907868872339844704e+09,'info','triggered run 8, by root','trigger','broken');
INSERT INTO "notes" VALUES(16,1.79907868872903585434e+09,'warning','failing: run 8 failed: exit 3','concern','broken');
INSERT INTO "notes" VALUES(17,1.7990786887397582531e+09,'warning','alert for broken not delivered, and will be retried: exit 1',NULL,'');
INSERT INTO "notes" VALUES(18,1.79907868884912824631e+09,'info','triggered run 10, by root','trigger','mended');
INSERT INTO "notes" VALUES(19,1.79907868898700118065e+09,'info','triggered run 11, by root','trigger','known');
INSERT INTO "notes" VALUES(20,1.79907868899110341072e+09,'warning','failing: run 11 failed: exit 1','concern','known');
INSERT INTO "notes" VALUES(21,1.79907868915658521652e+09,'info','triggered run 13, by root','trigger','dawdler');
INSERT INTO "notes" VALUES(22,1.79907868965781021118e+09,'warning','slow: run 13 has lasted over 500ms (slow-after)','concern','dawdler');
INSERT INTO "notes" VALUES(23,1.7990786911633617878e+09,'info','no longer slow','cleared','dawdler');
INSERT INTO "notes" VALUES(24,1.79907869139037108421e+09,'info','triggered run 14, by root','trigger','slow');
INSERT INTO "notes" VALUES(25,1.79907869175186610222e+09,'warning','failing: run 14 timed out: hit timeout (300ms)','concern','slow');
INSERT INTO "notes" VALUES(26,1.79907869191195678711e+09,'info','triggered run 15, by root','trigger','flaky');
INSERT INTO "notes" VALUES(27,1.79907869202909421921e+09,'info','triggered run 17, by root','trigger','patient');
INSERT INTO "notes" VALUES(28,1.79907869215761518478e+09,'info','triggered run 19, by root','trigger','split');
INSERT INTO "notes" VALUES(29,1.7990786922812795639e+09,'info','triggered run 22, by root','trigger','words');
INSERT INTO "notes" VALUES(30,1.79907869260476398468e+09,'info','triggered run 23, by root','trigger','doubtful');
INSERT INTO "notes" VALUES(31,1.79907869261575913429e+09,'warning','suspect: run 23 counts as a success, but wrote: /bin/sh: 1: no-such-program: not found','concern','doubtful');
INSERT INTO "notes" VALUES(32,1.79907869279026126862e+09,'info','triggered run 24, by root','trigger','a,b');
INSERT INTO "notes" VALUES(33,1.79907869314722537994e+09,'info','reran 2027-01-04T16:04:48+00:00 as run 26, by root','rerun','mended');
INSERT INTO "notes" VALUES(34,1.79907869331223964691e+09,'info','acknowledged failing, by root','ack','known');
INSERT INTO "notes" VALUES(35,1.79907869387067651749e+09,'info','triggered run 29, by root','trigger','holder');
INSERT INTO "notes" VALUES(36,1.7990786940106856823e+09,'info','triggered run 30, by root','trigger','waiter');
INSERT INTO "notes" VALUES(37,1.79907869412199902534e+09,'info','triggered run 31, by root','trigger','export');
INSERT INTO "notes" VALUES(38,1.79907869445687222481e+09,'info','began a backfill of 5 slots, by root','backfill','prices');
CREATE TABLE outbox (id TEXT PRIMARY KEY, body TEXT);
INSERT INTO "outbox" VALUES('1275643360213ce0','{"channel": -1, "task": null, "alert": {"event": "failure", "job": "broken", "node": "depot-1", "run": 8, "state": "failed", "reason": null, "exit_code": 3, "attempt": 1, "scheduled_at": "2027-01-04T16:04:48+00:00", "duration": 0.0018155574798583984, "failures": 1, "output": "no such table\n", "concern": {"kind": "failing", "job": "broken", "reason": "run 8 failed: exit 3", "since": "2027-01-04T16:04:48+00:00", "run": 8, "quiet": false}, "changes": [], "title": "broken failed on depot-1", "message": "Job: broken\nNode: depot-1\nStatus: failed (exit 3)\nDuration: 2ms\nScheduled: 2027-01-04T16:04:48+00:00\nNext: pycron logs --run 8\n\nEnd of the output:\nno such table"}, "via": "broken"}');
CREATE TABLE output (
        run INTEGER NOT NULL, offset INTEGER NOT NULL, stream INTEGER NOT NULL, data BLOB NOT NULL,
        UNIQUE (run, offset)
    );
INSERT INTO "output" VALUES(1,0,1,X'676F6F646279650A');
INSERT INTO "output" VALUES(2,0,1,X'646F6E650A');
INSERT INTO "output" VALUES(7,0,1,X'68656C6C6F0A');
INSERT INTO "output" VALUES(7,6,2,X'776F726C640A');
INSERT INTO "output" VALUES(8,0,2,X'6E6F2073756368207461626C650A');
INSERT INTO "output" VALUES(9,0,1,X'726573637565640A');
INSERT INTO "output" VALUES(22,0,1,X'74776F20776F7264730A');
INSERT INTO "output" VALUES(23,0,2,X'2F62696E2F73683A20313A206E6F2D737563682D70726F6772616D3A206E6F7420666F756E640A');
INSERT INTO "output" VALUES(23,39,1,X'646F6E650A');
INSERT INTO "output" VALUES(27,0,1,X'7461736B0A');
CREATE TABLE removals (job TEXT PRIMARY KEY, at REAL) WITHOUT ROWID;
INSERT INTO "removals" VALUES('retired',1.79907868809044361115e+09);
CREATE TABLE runs (
        id INTEGER PRIMARY KEY, slot INTEGER NOT NULL, job TEXT NOT NULL,
        scheduled_at REAL NOT NULL, cause TEXT, state TEXT NOT NULL, attempt INTEGER, shard INTEGER,
        pin TEXT, priority INTEGER, lock TEXT, not_before REAL, waited TEXT, owner TEXT, node TEXT,
        definition INTEGER, pid INTEGER, started_at REAL, stop_requested TEXT, ended_at REAL,
        reason TEXT, retry_at REAL, warning TEXT, slow_after REAL, clock_steps NUMERIC,
        overlapped INTEGER, exit_code INTEGER, exit_signal INTEGER, exit_cpu_seconds REAL,
        exit_max_rss INTEGER, exit_output_bytes INTEGER, exit_result TEXT
    );
INSERT INTO "runs" VALUES(1,1,'retired',1.79907868338287329674e+09,'manual','succeeded',1,NULL,NULL,0,NULL,NULL,NULL,'14e0b8721ecaac71','depot-1',777377935,27935,1.79907868338446259499e+09,NULL,1.79907868338643121719e+09,NULL,NULL,NULL,NULL,0,NULL,0,NULL,0.000556,22282241,8,NULL);
INSERT INTO "runs" VALUES(2,2,'doubtful',1.79907868373518919945e+09,'manual','succeeded',1,NULL,NULL,0,NULL,NULL,NULL,'14e0b8721ecaac71','depot-1',59028769,27961,1.79907868373619103432e+09,NULL,1.79907868374645853043e+09,NULL,NULL,NULL,NULL,0,NULL,0,NULL,0.000499,22413313,5,NULL);
INSERT INTO "runs" VALUES(3,3,'tick',1799078684.0,'schedule','succeeded',1,NULL,NULL,0,NULL,NULL,NULL,'14e0b8721ecaac71','depot-1',2332661331,27979,1.7990786840000808239e+09,NULL,1.79907868400287938118e+09,NULL,NULL,NULL,NULL,0,NULL,0,NULL,0.000663,22413313,0,NULL);
INSERT INTO "runs" VALUES(5,5,'tick',1799078687.0,'catch-up','succeeded',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',2332661331,28248,1.79907868795128202438e+09,NULL,1.79907868795530700684e+09,NULL,NULL,NULL,NULL,0,NULL,0,NULL,0.000691,20881409,0,NULL);
INSERT INTO "runs" VALUES(6,6,'tick',1799078688.0,'schedule','succeeded',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',2332661331,28253,1.79907868801100516319e+09,NULL,1.79907868802280330658e+09,NULL,NULL,NULL,NULL,0,NULL,0,NULL,0.000561,21012481,0,NULL);
INSERT INTO "runs" VALUES(7,7,'hello',1.79907868846956920624e+09,'manual','succeeded',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',2524144842,28272,1.79907868847137308121e+09,NULL,1.79907868847962975502e+09,NULL,NULL,NULL,NULL,0,NULL,0,NULL,0.000576,21274625,12,NULL);
INSERT INTO "runs" VALUES(8,8,'broken',1.79907868872339844704e+09,'manual','failed',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',2693810829,28283,1.79907868872714042664e+09,NULL,1.79907868872895598412e+09,NULL,NULL,NULL,NULL,0,NULL,3,NULL,0.000433,21274625,14,NULL);
INSERT INTO "runs" VALUES(9,9,'rescue',1.79907868872339844704e+09,'after','succeeded',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',1607825286,28285,1.79907868873062181473e+09,NULL,1.7990786887352232933e+09,NULL,NULL,NULL,NULL,0,NULL,0,NULL,0.000523,21274625,8,NULL);
INSERT INTO "runs" VALUES(10,10,'mended',1.79907868884912824631e+09,'manual','failed',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',2609766792,28292,1.79907868885086345673e+09,NULL,1.79907868885517191887e+09,NULL,NULL,NULL,NULL,0,NULL,1,NULL,0.000555,21405697,0,NULL);
INSERT INTO "runs" VALUES(11,11,'known',1.79907868898700118065e+09,'manual','failed',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',515223598,28299,1.79907868898807072639e+09,NULL,1.79907868899107241631e+09,NULL,NULL,NULL,NULL,0,NULL,1,NULL,0.000668,21405697,0,NULL);
INSERT INTO "runs" VALUES(13,13,'dawdler',1.79907868915658521652e+09,'manual','succeeded',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',3302592941,28307,1.7990786891577205658e+09,NULL,1.79907869116332507133e+09,NULL,NULL,NULL,NULL,0,NULL,0,NULL,0.000637,21536769,0,NULL);
INSERT INTO "runs" VALUES(14,14,'slow',1.79907869139037108421e+09,'manual','timed_out',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',2922450993,28417,1.79907869139145493507e+09,NULL,1.79907869175182795525e+09,'{"why":"timeout","details":{"limit":"300ms"}}',NULL,NULL,NULL,0,NULL,NULL,15,0.000592,21536769,0,NULL);
INSERT INTO "runs" VALUES(15,15,'flaky',1.79907869191195678711e+09,'manual','failed',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',775607312,28438,1.79907869191582226753e+09,NULL,1.79907869191689944267e+09,NULL,1.79907869191692471504e+09,NULL,NULL,0,NULL,1,NULL,0.000451,21667841,0,NULL);
INSERT INTO "runs" VALUES(16,15,'flaky',1.79907869191195678711e+09,'manual','succeeded',2,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',775607312,28440,1.79907869192296862602e+09,NULL,1.79907869192742228508e+09,NULL,NULL,NULL,NULL,0,NULL,0,NULL,0.000531,21667841,0,NULL);
INSERT INTO "runs" VALUES(17,17,'patient',1.79907869202909421921e+09,'manual','failed',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',2084129058,28445,1.79907869203308343887e+09,NULL,1.79907869203504133224e+09,NULL,3.09507869203506231308e+09,NULL,NULL,0,NULL,1,NULL,0.000526,21667841,0,NULL);
INSERT INTO "runs" VALUES(18,17,'patient',1.79907869202909421921e+09,'manual','queued',2,NULL,NULL,0,NULL,3.09507869203506231308e+09,'{"why":"retry_delay","details":{"run":17}}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,0,NULL);
INSERT INTO "runs" VALUES(19,19,'split',1.79907869215761518478e+09,'manual','succeeded',1,0,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',767341785,28451,1.79907869216700744629e+09,NULL,1.79907869216980910301e+09,NULL,NULL,NULL,NULL,0,NULL,0,NULL,0.000551,21667841,0,NULL);
INSERT INTO "runs" VALUES(20,19,'split',1.79907869215761518478e+09,'manual','failed',1,1,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',767341785,28452,1.79907869216766762733e+09,NULL,1.7990786921698307991e+09,NULL,NULL,NULL,NULL,0,NULL,1,NULL,0.000377,21667841,0,NULL);
INSERT INTO "runs" VALUES(21,19,'split',1.79907869215761518478e+09,'manual','succeeded',1,2,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',767341785,28454,1.79907869216879534721e+09,NULL,1799078692.16984,NULL,NULL,NULL,NULL,0,NULL,0,NULL,0.000357,21667841,0,NULL);
INSERT INTO "runs" VALUES(22,22,'words',1.7990786922812795639e+09,'manual','succeeded',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',2352852716,28460,1.79907869228226947784e+09,NULL,1.79907869228971648216e+09,NULL,NULL,NULL,NULL,0,NULL,0,NULL,0.000499,21667841,10,NULL);
INSERT INTO "runs" VALUES(23,23,'doubtful',1.79907869260476398468e+09,'manual','succeeded',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',59028769,28474,1.79907869261085534096e+09,NULL,1.79907869261571598053e+09,NULL,NULL,'/bin/sh: 1: no-such-program: not found',NULL,0,NULL,0,NULL,0.000742,21667841,44,NULL);
INSERT INTO "runs" VALUES(24,24,'a,b',1.79907869279026126862e+09,'manual','succeeded',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',30497046,28483,1.79907869279149198532e+09,NULL,1.79907869279868507385e+09,NULL,NULL,NULL,NULL,0,NULL,0,NULL,0.000581,21667841,0,NULL);
INSERT INTO "runs" VALUES(25,25,'comma',1.79907869279026126862e+09,'after','succeeded',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',1761588800,28486,1.79907869279980421066e+09,NULL,1.7990786928115170002e+09,NULL,NULL,NULL,NULL,0,NULL,0,NULL,0.000568,21667841,0,NULL);
INSERT INTO "runs" VALUES(26,26,'mended',1.79907868884912824631e+09,'rerun','succeeded',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',2609766792,28499,1.79907869314948153496e+09,NULL,1.79907869315055918694e+09,NULL,NULL,NULL,NULL,0,NULL,0,NULL,0.000565,21667841,0,NULL);
INSERT INTO "runs" VALUES(27,27,'task-985ef4b057',1.79907869337253475189e+09,'task','succeeded',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',NULL,28508,1.79907869339103889465e+09,NULL,1.79907869340312814713e+09,NULL,NULL,NULL,NULL,0,NULL,0,NULL,0.000621,21667841,5,NULL);
INSERT INTO "runs" VALUES(28,28,'task-988d1cbf46',1.79907869362006521225e+09,'task','failed',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',NULL,28518,1.79907869363897037506e+09,NULL,1.79907869364333128929e+09,NULL,NULL,NULL,NULL,0,NULL,1,NULL,0.000634,21667841,0,NULL);
INSERT INTO "runs" VALUES(29,29,'holder',1.79907869387067651749e+09,'manual','running',1,NULL,NULL,0,'db',NULL,NULL,'64632c9b0477001d','depot-1',3492616459,28527,1.79907869387149500847e+09,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,0,NULL);
INSERT INTO "runs" VALUES(30,30,'waiter',1.7990786940106856823e+09,'manual','queued',1,NULL,NULL,0,'db',NULL,'{"why":"lock","details":{"lock":"db","job":"holder"}}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,0,NULL);
INSERT INTO "runs" VALUES(31,31,'export',1.79907869412199902534e+09,'manual','succeeded',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',955316705,28542,1.79907869412307786942e+09,NULL,1.79907869412776446342e+09,NULL,NULL,NULL,NULL,0,NULL,0,NULL,0.000788,21667841,0,NULL);
INSERT INTO "runs" VALUES(32,32,'clean',1.79907869412199902534e+09,'after','succeeded',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',3381963137,28545,1.79907869413094878197e+09,NULL,1.79907869413882088661e+09,NULL,NULL,NULL,NULL,0,NULL,0,NULL,0.00061,21667841,0,NULL);
INSERT INTO "runs" VALUES(33,33,'index',1.79907869412199902534e+09,'after','queued',1,NULL,NULL,0,'db',NULL,'{"why":"lock","details":{"lock":"db","job":"holder"}}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,0,NULL);
INSERT INTO "runs" VALUES(34,34,'task-e3393e96f7',1.79907869436893057823e+09,'task','queued',1,NULL,NULL,0,'db',NULL,'{"why":"lock","details":{"lock":"db","job":"holder"}}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,0,NULL);
INSERT INTO "runs" VALUES(35,35,'prices',1796090400.0,'backfill','skipped',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',2426095351,28561,1.79907869446185231209e+09,NULL,1.79907869446808934212e+09,'{"why":"nothing_to_do","details":{"code":4}}',NULL,NULL,NULL,0,NULL,4,NULL,0.000623,21667841,0,NULL);
INSERT INTO "runs" VALUES(37,37,'prices',1796176800.0,'backfill','succeeded',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',2426095351,28564,1.79907869447287654877e+09,NULL,1.79907869447897267342e+09,NULL,NULL,NULL,NULL,0,NULL,0,NULL,0.000623,21667841,0,NULL);
INSERT INTO "runs" VALUES(38,38,'load',1796176800.0,'backfill','succeeded',1,NULL,NULL,0,'warehouse',NULL,NULL,'64632c9b0477001d','depot-1',4203283050,28566,1.79907869448749446869e+09,NULL,1.79907869449299669266e+09,NULL,NULL,NULL,NULL,0,NULL,0,NULL,0.000612,21667841,0,NULL);
INSERT INTO "runs" VALUES(39,39,'prices',1796263200.0,'backfill','succeeded',1,NULL,NULL,0,NULL,NULL,NULL,'64632c9b0477001d','depot-1',2426095351,28567,1.7990786944939365387e+09,NULL,1.79907869449896144867e+09,NULL,NULL,NULL,NULL,0,NULL,0,NULL,0.000491,21667841,0,NULL);
INSERT INTO "runs" VALUES(40,40,'load',1796263200.0,'backfill','running',1,NULL,NULL,0,'warehouse',NULL,NULL,'64632c9b0477001d','depot-1',4203283050,28568,1.7990786945068602562e+09,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,0,NULL);
CREATE TABLE shared_tasks (
        name TEXT PRIMARY KEY, spec TEXT, due REAL, priority INTEGER, lock TEXT
    ) WITHOUT ROWID;
CREATE TABLE slots (
        id INTEGER PRIMARY KEY, job TEXT NOT NULL, scheduled_at REAL NOT NULL, cause TEXT,
        task TEXT, digest INTEGER, is_pinged INTEGER, shortfalls TEXT, outcome TEXT, ended_at REAL,
        reason TEXT, node TEXT, size INTEGER, until REAL, inputs TEXT, outputs TEXT, journey TEXT
    );
INSERT INTO "slots" VALUES(1,'retired',1.79907868338287329674e+09,'manual',NULL,NULL,0,NULL,'succeeded',1.79907868338646173477e+09,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"retired"}');
INSERT INTO "slots" VALUES(2,'doubtful',1.79907868373518919945e+09,'manual',NULL,NULL,0,NULL,'succeeded',1.79907868374648427963e+09,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"doubtful"}');
INSERT INTO "slots" VALUES(3,'tick',1799078684.0,'schedule',NULL,NULL,0,NULL,'succeeded',1.79907868400291609764e+09,NULL,NULL,1,NULL,NULL,NULL,NULL);
INSERT INTO "slots" VALUES(4,'tick',1799078685.0,'schedule',NULL,NULL,0,NULL,'missed',1.79907868793988466263e+09,'{"why":"down"}','depot-1',2,1799078686.0,NULL,NULL,NULL);
INSERT INTO "slots" VALUES(5,'tick',1799078687.0,'catch-up',NULL,NULL,0,NULL,'succeeded',1.79907868795534062386e+09,NULL,NULL,1,NULL,NULL,NULL,NULL);
INSERT INTO "slots" VALUES(6,'tick',1799078688.0,'schedule',NULL,NULL,0,NULL,'succeeded',1.79907868802284789085e+09,NULL,NULL,1,NULL,NULL,NULL,NULL);
INSERT INTO "slots" VALUES(7,'hello',1.79907868846956920624e+09,'manual',NULL,NULL,0,NULL,'succeeded',1.79907868847965860367e+09,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"hello"}');
INSERT INTO "slots" VALUES(8,'broken',1.79907868872339844704e+09,'manual',NULL,NULL,0,'{"failed":1}','failed',1.79907868872903585434e+09,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"broken"}');
INSERT INTO "slots" VALUES(9,'rescue',1.79907868872339844704e+09,'after',NULL,NULL,0,NULL,'succeeded',1.79907868873524808884e+09,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"broken"}');
INSERT INTO "slots" VALUES(10,'mended',1.79907868884912824631e+09,'manual',NULL,NULL,0,'{"failed":1}','failed',1.79907868885519766808e+09,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"mended"}');
INSERT INTO "slots" VALUES(11,'known',1.79907868898700118065e+09,'manual',NULL,NULL,0,'{"failed":1}','failed',1.79907868899110341072e+09,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"known"}');
INSERT INTO "slots" VALUES(12,'tick',1799078689.0,'schedule',NULL,NULL,0,NULL,'skipped',1799078696.0,'{"why":"paused"}','depot-1',8,1799078696.0,NULL,NULL,NULL);
INSERT INTO "slots" VALUES(13,'dawdler',1.79907868915658521652e+09,'manual',NULL,NULL,0,NULL,'succeeded',1.7990786911633617878e+09,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"dawdler"}');
INSERT INTO "slots" VALUES(14,'slow',1.79907869139037108421e+09,'manual',NULL,NULL,0,'{"timed_out":1}','timed_out',1.79907869175186610222e+09,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"slow"}');
INSERT INTO "slots" VALUES(15,'flaky',1.79907869191195678711e+09,'manual',NULL,NULL,0,NULL,'succeeded',1.7990786919274430275e+09,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"flaky"}');
INSERT INTO "slots" VALUES(17,'patient',1.79907869202909421921e+09,'manual',NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"patient"}');
INSERT INTO "slots" VALUES(19,'split',1.79907869215761518478e+09,'manual',NULL,NULL,0,'{"failed":1}','failed',1.79907869216985821724e+09,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"split"}');
INSERT INTO "slots" VALUES(22,'words',1.7990786922812795639e+09,'manual',NULL,NULL,0,NULL,'succeeded',1.79907869228976106644e+09,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"words"}');
INSERT INTO "slots" VALUES(23,'doubtful',1.79907869260476398468e+09,'manual',NULL,NULL,0,NULL,'succeeded',1.79907869261575913429e+09,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"doubtful"}');
INSERT INTO "slots" VALUES(24,'a,b',1.79907869279026126862e+09,'manual',NULL,NULL,0,NULL,'succeeded',1.79907869279878973961e+09,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"a,b"}');
INSERT INTO "slots" VALUES(25,'comma',1.79907869279026126862e+09,'after',NULL,NULL,0,NULL,'succeeded',1.79907869281154036522e+09,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"a,b"}');
INSERT INTO "slots" VALUES(26,'mended',1.79907868884912824631e+09,'rerun',NULL,NULL,0,NULL,'succeeded',1.79907869315058398247e+09,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"mended"}');
INSERT INTO "slots" VALUES(27,'task-985ef4b057',1.79907869337253475189e+09,'task','{"command": "echo task", "program": ["echo", "task"], "options": {"cwd": "/tmp/depot"}, "awaited": true}',NULL,0,NULL,'succeeded',1.79907869340315103531e+09,NULL,NULL,1,NULL,NULL,NULL,NULL);
INSERT INTO "slots" VALUES(28,'task-988d1cbf46',1.79907869362006521225e+09,'task','{"command": "false", "program": ["false"], "options": {"timeout": "1m", "cwd": "/tmp/depot"}, "awaited": true}',NULL,0,'{"failed":1}','failed',1.79907869364335823059e+09,NULL,NULL,1,NULL,NULL,NULL,NULL);
INSERT INTO "slots" VALUES(29,'holder',1.79907869387067651749e+09,'manual',NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"holder"}');
INSERT INTO "slots" VALUES(30,'waiter',1.7990786940106856823e+09,'manual',NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"waiter"}');
INSERT INTO "slots" VALUES(31,'export',1.79907869412199902534e+09,'manual',NULL,NULL,0,NULL,'succeeded',1.79907869412795567513e+09,NULL,NULL,1,NULL,NULL,'{"ROWS":"42"}','{"origin":"export"}');
INSERT INTO "slots" VALUES(32,'clean',1.79907869412199902534e+09,'after',NULL,NULL,0,NULL,'succeeded',1.79907869413899636269e+09,NULL,NULL,1,NULL,'{"ROWS":"42"}','{"CLEAN":"42"}','{"origin":"export"}');
INSERT INTO "slots" VALUES(33,'index',1.79907869412199902534e+09,'after',NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,1,NULL,'{"ROWS":"42"}',NULL,'{"origin":"export"}');
INSERT INTO "slots" VALUES(34,'task-e3393e96f7',1.79907869436893057823e+09,'task','{"command": "sh -c ''echo locked task >> ran.txt''", "program": ["sh", "-c", "echo locked task >> ran.txt"], "options": {"lock": "db", "cwd": "/tmp/depot"}}',NULL,0,NULL,NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,NULL);
INSERT INTO "slots" VALUES(35,'prices',1796090400.0,'backfill',NULL,NULL,0,'{"skipped":1}','skipped',1.79907869446816945076e+09,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"prices"}');
INSERT INTO "slots" VALUES(36,'load',1796090400.0,'backfill',NULL,NULL,0,NULL,'skipped',1.79907869446816945076e+09,'{"why":"stopped_by","details":{"job":"prices","ending":"was skipped"}}','depot-1',1,1796090400.0,NULL,NULL,'{"origin":"prices"}');
INSERT INTO "slots" VALUES(37,'prices',1796176800.0,'backfill',NULL,NULL,0,NULL,'succeeded',1.79907869447904896736e+09,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"prices"}');
INSERT INTO "slots" VALUES(38,'load',1796176800.0,'backfill',NULL,NULL,0,NULL,'succeeded',1.7990786944930138588e+09,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"prices"}');
INSERT INTO "slots" VALUES(39,'prices',1796263200.0,'backfill',NULL,NULL,0,NULL,'succeeded',1.79907869449905133247e+09,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"prices","last_success":1796176800}');
INSERT INTO "slots" VALUES(40,'load',1796263200.0,'backfill',NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,'{"origin":"prices","last_success":1796176800}');
CREATE TABLE variable_sets (digest INTEGER PRIMARY KEY, hashes TEXT);
INSERT INTO "variable_sets" VALUES(3648567564591778154,'{"": "497b3e0fe6926110", "HOME": "17a26bd8e82f5506", "PATH": "6600421070331fa6", "PWD": "8a586e6daef6d119", "PYCRON_ROOT": "29082f1b3b4b2034", "PYCRON_STATE_DIR": "4f12dd87e8686b88", "PYTHONPATH": "96e3c4b5263256b6", "SHELL": "86d56f2fdd51a2de", "TMPDIR": "926faaf3f68b7a98", "TZ": "5484a75be4e4e113"}');
CREATE INDEX runs_by_job ON runs (job, id);
CREATE INDEX runs_by_end ON runs (ended_at);
CREATE INDEX failures ON runs (id) WHERE state IN ('failed', 'timed_out', 'interrupted');
CREATE INDEX failures_by_job ON runs (job, id) WHERE state IN ('failed', 'timed_out', 'interrupted');
CREATE INDEX failures_by_end ON runs (ended_at, job, state, started_at) WHERE state IN ('failed', 'timed_out', 'interrupted');
CREATE INDEX later_runs ON runs (slot) WHERE slot != id;
CREATE INDEX task_runs ON runs (id) WHERE cause = 'task';
CREATE INDEX passed ON slots (id, ended_at) WHERE reason IS NOT NULL;
CREATE INDEX passed_by_job ON slots (job, id) WHERE reason IS NOT NULL;
CREATE INDEX replays ON slots (ended_at) WHERE cause IN ('rerun', 'backfill');
CREATE INDEX failing ON job_states (job) WHERE streak > 0;
CREATE INDEX watched ON job_states (job) WHERE watch NOT NULL;
CREATE INDEX piped ON job_states (job) WHERE pipeline NOT NULL;
CREATE INDEX notes_by_topic ON notes (topic);
CREATE UNIQUE INDEX notes_once ON notes (at, topic, job, text);
CREATE INDEX inbox_order ON inbox (lock, priority DESC, due, id) WHERE NOT delayed;
CREATE INDEX inbox_delays ON inbox (due) WHERE delayed;
COMMIT;
PRAGMA user_version = 2;
