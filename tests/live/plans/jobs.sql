-- job: window-two-phase
INSERT INTO counts SELECT auction, COUNT(DISTINCT bidder) FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(ts), INTERVAL '1' SECOND))
GROUP BY auction, window_start, window_end;
-- job: window-one-phase
SET 'table.optimizer.agg-phase-strategy' = 'ONE_PHASE';
INSERT INTO counts SELECT auction, COUNT(DISTINCT bidder) FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(ts), INTERVAL '1' SECOND))
GROUP BY auction, window_start, window_end;
-- job: window-cascade
CREATE VIEW windows AS SELECT auction, channel, window_start, window_end, window_time, COUNT(DISTINCT bidder) AS n, SUM(price) AS total
FROM TABLE(HOP(TABLE bid, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '2' SECOND)) GROUP BY auction, channel, window_start, window_end, window_time;
INSERT INTO counts SELECT auction, n FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end, channel ORDER BY n DESC) AS place FROM windows
) WHERE place <= 3;
-- job: split-distinct
SET 'table.exec.mini-batch.enabled' = 'true';
SET 'table.exec.mini-batch.allow-latency' = '1s';
SET 'table.exec.mini-batch.size' = '100';
SET 'table.optimizer.distinct-agg.split.enabled' = 'true';
INSERT INTO counts SELECT auction, COUNT(DISTINCT bidder) FROM bid GROUP BY auction;
-- job: interval-join
INSERT INTO counts SELECT a.seller, b.bidder FROM auction a JOIN bid b ON b.auction = a.id
AND b.ts BETWEEN a.opened AND a.opened + INTERVAL '5' SECOND;
-- job: empty-interval-join
INSERT INTO counts SELECT a.seller, COUNT(b.bidder) FROM auction a FULL JOIN bid b ON b.auction = a.id
AND b.ts BETWEEN a.opened + INTERVAL '9' SECOND AND a.opened GROUP BY a.seller;
-- job: temporal-join
CREATE VIEW latest AS SELECT id, seller, opened FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY id ORDER BY opened DESC) AS place FROM auction
) WHERE place = 1;
INSERT INTO counts SELECT a.seller, b.bidder FROM bid b JOIN latest FOR SYSTEM_TIME AS OF b.ts a ON b.auction = a.id;
-- job: union
INSERT INTO counts SELECT k, COUNT(v) FROM (
  SELECT bidder AS k, channel AS v FROM bid UNION ALL SELECT seller, item FROM auction UNION ALL SELECT buyer, medium FROM old_bid
) GROUP BY k;
-- job: union-of-one-table
INSERT INTO counts SELECT k, COUNT(*) FROM (SELECT bidder AS k FROM bid UNION ALL SELECT auction FROM bid) GROUP BY k;
-- job: union-then-join
INSERT INTO counts SELECT a.seller, b.bidder FROM auction a JOIN (
  SELECT auction, bidder FROM bid UNION ALL SELECT lot, buyer FROM old_bid
) b ON b.auction = a.id;
-- job: union-into-sink
INSERT INTO counts SELECT auction, bidder FROM bid UNION ALL SELECT id, seller FROM auction;
-- job: shared-exchange
INSERT INTO counts SELECT auction, COUNT(bidder) FROM bid GROUP BY auction UNION ALL SELECT auction, MAX(bidder) FROM bid GROUP BY auction;
-- job: self-join
INSERT INTO counts SELECT a.bidder, b.bidder FROM bid a JOIN bid b ON a.auction = b.auction;
-- job: self-join-on-two-keys
INSERT INTO counts SELECT a.bidder, b.auction FROM bid a JOIN bid b ON a.auction = b.bidder;
-- job: self-join-of-two-types
INSERT INTO counts SELECT a.bidder, b.auction FROM bid a JOIN bid b ON a.auction = b.auction WHERE b.channel <> 'web';
-- job: self-join-of-two-chains
INSERT INTO counts SELECT a.bidder, b.auction FROM (SELECT * FROM bid WHERE price > 1) a
JOIN (SELECT channel, auction FROM bid WHERE price < 9) b ON a.auction = b.auction AND a.channel < b.channel;
-- job: join-with-own-aggregate
INSERT INTO counts SELECT b.bidder, t.n FROM bid b JOIN (SELECT COUNT(*) AS n, auction FROM bid GROUP BY auction) t ON b.auction = t.auction;
-- job: statement-set
INSERT INTO counts SELECT auction, COUNT(*) FROM bid GROUP BY auction;
INSERT INTO more_counts SELECT bidder, COUNT(channel) FROM bid GROUP BY bidder;
INSERT INTO counts SELECT seller, COUNT(*) FROM auction GROUP BY seller;
-- job: twin-statements
SET 'table.optimizer.reuse-sub-plan-enabled' = 'false';
INSERT INTO counts SELECT auction, COUNT(*) FROM bid GROUP BY auction;
INSERT INTO counts SELECT auction, COUNT(*) FROM bid GROUP BY auction;
-- job: singleton
INSERT INTO counts SELECT MAX(auction), COUNT(*) FROM bid;
-- job: materializer
SET 'table.exec.sink.upsert-materialize' = 'FORCE';
SET 'table.exec.sink.require-on-conflict' = 'false';
INSERT INTO by_count SELECT auction, COUNT(*) FROM bid GROUP BY auction;
-- job: two-parallelisms
CREATE TABLE printed (k BIGINT, n BIGINT) WITH ('connector' = 'print', 'sink.parallelism' = '3');
CREATE TABLE keyed (k BIGINT, n BIGINT, PRIMARY KEY (n, k) NOT ENFORCED) WITH ('connector' = 'print', 'sink.parallelism' = '3');
SET 'table.exec.sink.require-on-conflict' = 'false';
INSERT INTO printed SELECT auction, bidder FROM bid;
INSERT INTO keyed SELECT seller, COUNT(*) FROM auction GROUP BY seller;
-- job: source-parallelism
CREATE TABLE slow (a BIGINT, b STRING, c BIGINT) WITH ('connector' = 'datagen', 'scan.parallelism' = '1');
INSERT INTO counts SELECT c, COUNT(*) FROM slow WHERE b <> '' GROUP BY c;
-- job: file-sink
CREATE TABLE files (n BIGINT, k BIGINT) PARTITIONED BY (k)
WITH ('connector' = 'filesystem', 'path' = '/out', 'format' = 'csv', 'auto-compaction' = 'true', 'sink.partition-commit.policy.kind' = 'success-file');
INSERT INTO files SELECT a.seller, b.bidder FROM auction a JOIN bid b ON b.auction = a.id;
-- job: no-chaining
SET 'pipeline.operator-chaining' = 'false';
SET 'table.exec.sink.require-on-conflict' = 'false';
INSERT INTO by_count SELECT a.seller, COUNT(*) FROM bid b JOIN auction a ON b.auction = a.id GROUP BY a.seller;
-- job: cascading-descriptions
SET 'pipeline.vertex-description-mode' = 'CASCADING';
INSERT INTO counts SELECT auction, COUNT(*) FROM bid WHERE channel <> 'a -> (b, c' GROUP BY auction;
INSERT INTO more_counts SELECT bidder, COUNT(channel) FROM bid GROUP BY bidder;
-- job: long-names
SET 'table.exec.simplify-operator-name-enabled' = 'false';
SET 'pipeline.vertex-name-include-index-prefix' = 'true';
INSERT INTO counts SELECT a.seller, COUNT(*) FROM bid b JOIN auction a ON b.auction = a.id GROUP BY a.seller;
-- job: odd-names
CREATE TABLE `zoë & <co>` (`a,b` BIGINT, `back``tick` STRING, `größe <br/> \n` INT, `2` ROW<`x y` INT 'it''s <x>'>, tags MULTISET<STRING>)
WITH ('connector' = 'datagen');
INSERT INTO counts SELECT `a,b`, COUNT(`2`) + COUNT(tags) FROM `zoë & <co>` WHERE `back``tick` <> '"[7]:
+- x' GROUP BY `größe <br/> \n`, `a,b`, `back``tick`;
-- job: from-plan
SET 'from-plan' = 'true';
SET 'table.exec.sink.require-on-conflict' = 'false';
INSERT INTO by_count SELECT a.seller, COUNT(*) FROM auction a JOIN bid b ON b.auction = a.id GROUP BY a.seller;
-- job: over-and-match
CREATE VIEW rolling AS SELECT auction, bidder, ts, COUNT(*) OVER (PARTITION BY bidder ORDER BY ts ROWS 3 PRECEDING) AS n FROM bid;
INSERT INTO counts SELECT auction, rise FROM rolling MATCH_RECOGNIZE (
  PARTITION BY auction ORDER BY ts MEASURES B.n AS rise PATTERN (A B) DEFINE B AS B.n > A.n
);
-- job: multi-join
SET 'table.optimizer.multi-join.enabled' = 'true';
INSERT INTO counts SELECT a.seller, b.bidder + o.buyer FROM auction a JOIN bid b ON b.auction = a.id JOIN old_bid o ON o.lot = a.id;
-- job: self-join-with-chained-right
INSERT INTO counts SELECT a.bidder, b.auction FROM (SELECT auction, bidder, price, channel, ts FROM bid) a
JOIN (SELECT * FROM bid WHERE price < 9) b ON a.auction = b.bidder AND a.channel < b.channel AND a.price < b.price;
-- job: fork-inside-a-chain
CREATE VIEW totals AS SELECT auction, COUNT(*) AS n FROM bid GROUP BY auction;
CREATE TABLE printed (k BIGINT, n BIGINT) WITH ('connector' = 'print');
INSERT INTO counts SELECT t.n, a.seller FROM totals t JOIN auction a ON t.auction = a.id;
INSERT INTO printed SELECT * FROM totals;
INSERT INTO more_counts SELECT n, COUNT(*) FROM totals WHERE n > 1 GROUP BY n;
-- job: twin-scans
SET 'table.optimizer.reuse-sub-plan-enabled' = 'false';
INSERT INTO counts SELECT a.bidder, b.auction FROM bid a JOIN bid b ON a.auction = b.bidder;
-- job: unnest
CREATE TABLE tagged (id BIGINT, tags ARRAY<BIGINT>) WITH ('connector' = 'datagen');
INSERT INTO counts SELECT tag, COUNT(id) FROM tagged CROSS JOIN UNNEST(tags) AS t (tag) GROUP BY tag;
-- job: group-window-from-plan
SET 'from-plan' = 'true';
CREATE VIEW sessions AS SELECT bidder, COUNT(*) AS n FROM bid GROUP BY bidder, SESSION(ts, INTERVAL '1' SECOND);
INSERT INTO counts SELECT * FROM sessions ORDER BY n LIMIT 3;
-- job: every-type
CREATE TABLE typed (
  a TINYINT, b SMALLINT, c INT, d FLOAT, e DOUBLE, f BOOLEAN, g CHAR(3), h BINARY(2), i VARBINARY(9), j DATE, k TIME(0),
  l TIMESTAMP(9), m TIMESTAMP_LTZ(3), n DECIMAL(30, 4), o ARRAY<ROW<x INT NOT NULL> NOT NULL>, p MAP<STRING, ARRAY<INT>>,
  span AS INTERVAL '1' DAY * c, months AS INTERVAL '1' MONTH * c, seen AS PROCTIME()
) WITH ('connector' = 'datagen');
CREATE TABLE typed_out (a TINYINT, b SMALLINT, c INT, d FLOAT, e DOUBLE, f BOOLEAN, g CHAR(3), h BINARY(2), i VARBINARY(9),
  j DATE, k TIME(0), l TIMESTAMP(9), m TIMESTAMP_LTZ(3), n DECIMAL(30, 4), o ARRAY<ROW<x INT NOT NULL> NOT NULL>,
  p MAP<STRING, ARRAY<INT>>, q TIMESTAMP(9), r TIMESTAMP(9)) WITH ('connector' = 'blackhole');
INSERT INTO typed_out SELECT a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, l + span, l + months FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY n, l, g, span, months ORDER BY seen) AS place FROM typed
) WHERE place = 1;
