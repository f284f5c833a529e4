package com.acme;

import com.acme.Events.*;
import com.acme.proto.Telemetry;
import java.time.Duration;
import org.apache.flink.api.common.eventtime.SerializableTimestampAssigner;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.formats.avro.typeutils.GenericRecordAvroTypeInfo;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.KeyedStream;
import org.apache.flink.streaming.api.datastream.SingleOutputStreamOperator;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.functions.ProcessFunction;
import org.apache.flink.streaming.api.functions.co.KeyedBroadcastProcessFunction;
import org.apache.flink.streaming.api.functions.co.ProcessJoinFunction;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.streaming.api.functions.windowing.ProcessWindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;
import org.apache.flink.util.OutputTag;

/** The DataStream jobs that wrote the checkpoints in tests/data/jobs. */
public final class Jobs {
    private static final OutputTag<PageView> LATE = new OutputTag<>("late") {};
    private static final OutputTag<LogLine> ERRORS = new OutputTag<>("errors") {};
    private static final MapStateDescriptor<String, Rule> RULES =
            new MapStateDescriptor<>("rules", Types.STRING, Types.POJO(Rule.class));

    private final StreamExecutionEnvironment env;

    private Jobs(StreamExecutionEnvironment env) {
        this.env = env;
    }

    public static void submit(StreamExecutionEnvironment env, String job) throws Exception {
        new Jobs(env).build(job);
        env.execute(job);
    }

    private void build(String job) {
        switch (job) {
            case "avro-generic" -> sink(keepLast("account-limits",
                    source("payments", new GenericRecordAvroTypeInfo(Events.PAYMENT), Events::payment)
                            .keyBy(payment -> payment.get("account_id").toString())));
            case "kryo" -> sink(keepLast("sessions",
                    source("audit", TypeInformation.of(AuditEvent.class), AuditEvent::new).keyBy(AuditEvent::getPrincipal)));
            case "protobuf" -> sink(keepLast("device-state",
                    source("telemetry", TypeInformation.of(Telemetry.class), Events::telemetry).keyBy(Telemetry::getDeviceId)));
            case "java-record" -> sink(count("positions",
                    source("trades", TypeInformation.of(Trade.class), Events::trade).keyBy(Trade::book)));
            case "pojo-orders" -> sink(keepLast("last-order",
                    source("orders", TypeInformation.of(Order.class), Events::order)
                            .keyBy(order -> order.tenant + "|" + order.customerId)));
            case "windows" -> windows();
            case "broadcast" -> broadcast();
            case "interval-join" -> intervalJoin();
            case "no-uids" -> noUids();
            default -> throw new IllegalArgumentException("there is no job " + job);
        }
    }

    private void windows() {
        SingleOutputStreamOperator<ViewCount> counts = timed("views", PageView.class, Events::view, (view, ts) -> view.time)
                .keyBy(view -> Tuple2.of(view.site, view.userId), Types.<Tuple2<String, Integer>>TUPLE(Types.STRING, Types.INT))
                .window(TumblingEventTimeWindows.of(Duration.ofSeconds(1))).sideOutputLateData(LATE)
                .process(new CountViews()).uid("views-per-user").name("views-per-user");
        sink(count("site-totals", counts.keyBy(count -> count.site.toUpperCase())));
        sink(count("late-views", counts.getSideOutput(LATE).keyBy(view -> view.userId)));
    }

    private void broadcast() {
        DataStream<Rule> rules = source("rules", TypeInformation.of(Rule.class), n -> {
            java.util.concurrent.locks.LockSupport.parkNanos(200_000_000);
            return Events.rule(Events.transfer(n).country, 10_000 + n);
        });
        DataStream<Transfer> flagged = source("transfers", TypeInformation.of(Transfer.class), Events::transfer)
                .keyBy(transfer -> transfer.account).connect(rules.broadcast(RULES))
                .process(new ApplyRules()).uid("apply-rules").name("apply-rules");
        sink(count("alerts", flagged.keyBy(transfer -> transfer.cents % 64)));
    }

    private void intervalJoin() {
        DataStream<Tuple3<Integer, String, Double>> billed =
                timed("impressions", Impression.class, Events::impression, (event, ts) -> event.time).keyBy(event -> event.requestId)
                .intervalJoin(timed("clicks", Click.class, Events::click, (event, ts) -> event.time).keyBy(event -> event.requestId))
                .between(Duration.ZERO, Duration.ofSeconds(1))
                .process(new Attribute()).uid("attribution").name("attribution");
        sink(billed.keyBy(click -> click.f0).sum(2).uid("spend").name("spend"));
    }

    /** Twelve operators in six tasks, with neither uids nor names. Most edges carry the same class. */
    private void noUids() {
        DataStream<String> raw = env.fromSource(new Feed<>(Events::logText), WatermarkStrategy.noWatermarks(), "Kafka", Types.STRING);
        SingleOutputStreamOperator<LogLine> lines = raw.rebalance().map(Events::parse).filter(line -> line.millis > 5).process(new SplitErrors());
        DataStream<LogLine> slowest = lines.keyBy(line -> line.host).process(new KeepLast<>(Types.POJO(LogLine.class)), Types.POJO(LogLine.class));
        DataStream<LogLine> errors = lines.getSideOutput(ERRORS).keyBy(line -> line.service)
                .process(new KeepLast<>(Types.POJO(LogLine.class)), Types.POJO(LogLine.class));
        slowest.union(errors).keyBy(line -> line.service).reduce((a, b) -> b)
                .map(line -> Tuple2.of(line.host, line.number), Types.<Tuple2<String, Long>>TUPLE(Types.STRING, Types.LONG))
                .keyBy(pair -> pair.f0).max(1).filter(pair -> pair.f1 > 0).map(Object::toString).sinkTo(new DiscardingSink<>());
    }

    private <T> DataStream<T> source(String uid, TypeInformation<T> type, Feed.Maker<T> maker) {
        return env.fromSource(new Feed<>(maker), WatermarkStrategy.noWatermarks(), uid, type).uid(uid);
    }

    private <T> DataStream<T> timed(String uid, Class<T> type, Feed.Maker<T> maker, SerializableTimestampAssigner<T> time) {
        return source(uid, TypeInformation.of(type), maker)
                .assignTimestampsAndWatermarks(WatermarkStrategy.<T>forBoundedOutOfOrderness(Duration.ofMillis(200)).withTimestampAssigner(time));
    }

    private static <T, K> DataStream<T> keepLast(String uid, KeyedStream<T, K> events) {
        return events.process(new KeepLast<>(events.getType()), events.getType()).uid(uid).name(uid);
    }

    private static <T, K> DataStream<Long> count(String uid, KeyedStream<T, K> events) {
        return events.process(new Count<>(), Types.LONG).uid(uid).name(uid);
    }

    private static <T> void sink(DataStream<T> results) {
        results.sinkTo(new DiscardingSink<>());
    }

    /** Keeps the record's own type in state, so the checkpoint holds a snapshot of its serializer. */
    static final class KeepLast<K, T> extends KeyedProcessFunction<K, T, T> {
        private final TypeInformation<T> type;

        KeepLast(TypeInformation<T> type) {
            this.type = type;
        }

        public void processElement(T event, Context context, Collector<T> out) throws Exception {
            getRuntimeContext().getState(new ValueStateDescriptor<>("last", type)).update(event);
            out.collect(event);
        }
    }

    /** Keeps only a number, so the checkpoint names the key's type but not the record's. */
    static final class Count<K, T> extends KeyedProcessFunction<K, T, Long> {
        public void processElement(T event, Context context, Collector<Long> out) throws Exception {
            ValueState<Long> count = getRuntimeContext().getState(new ValueStateDescriptor<>("count", Types.LONG));
            count.update(count.value() == null ? 1 : count.value() + 1);
            out.collect(count.value());
        }
    }

    static final class CountViews extends ProcessWindowFunction<PageView, ViewCount, Tuple2<String, Integer>, TimeWindow> {
        public void process(Tuple2<String, Integer> key, Context context, Iterable<PageView> views, Collector<ViewCount> out) {
            ViewCount count = new ViewCount();
            count.site = key.f0;
            count.userId = key.f1;
            count.windowEnd = context.window().getEnd();
            views.forEach(view -> count.views++);
            out.collect(count);
        }
    }

    static final class ApplyRules extends KeyedBroadcastProcessFunction<String, Transfer, Rule, Transfer> {
        public void processElement(Transfer transfer, ReadOnlyContext context, Collector<Transfer> out) throws Exception {
            Rule rule = context.getBroadcastState(RULES).get(transfer.country);
            if (rule == null || transfer.cents > rule.limit) out.collect(transfer);
        }

        public void processBroadcastElement(Rule rule, Context context, Collector<Transfer> out) throws Exception {
            context.getBroadcastState(RULES).put(rule.country, rule);
        }
    }

    static final class Attribute extends ProcessJoinFunction<Impression, Click, Tuple3<Integer, String, Double>> {
        public void processElement(Impression impression, Click click, Context context, Collector<Tuple3<Integer, String, Double>> out) {
            out.collect(Tuple3.of(impression.campaign, click.requestId, click.cost));
        }
    }

    static final class SplitErrors extends ProcessFunction<LogLine, LogLine> {
        public void processElement(LogLine line, Context context, Collector<LogLine> out) {
            if (line.status >= 400) context.output(ERRORS, line);
            else out.collect(line);
        }
    }
}
