import java.util.Arrays;
import java.util.List;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.api.java.tuple.Tuple;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.api.java.tuple.Tuple4;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamUtils;
import org.apache.flink.streaming.api.datastream.SingleOutputStreamOperator;
import org.apache.flink.streaming.api.operators.ChainingStrategy;
import org.apache.flink.streaming.api.transformations.PhysicalTransformation;

/**
 * Jobs before and after an edit, as old:NAME and new:NAME, and jobs that Flink may fail to rescale, as fault:NAME.
 *
 * <p>An operator's uid and name are NAME.ROLE, so that jobs can run side by side. With :no-uids after NAME it has only
 * the name, and with :no-names neither. Such a job has no keyed state, which it would lose with its ids.
 *
 * <p>A record is (id, account, text). It is keyed by its account, or after a change of key by "k" + id % 97.
 */
final class ChangeJobs {
    private static final TypeInformation<Tuple> NOTE = tuple(Types.LONG, Types.STRING, Types.STRING);
    private static final TypeInformation<Tuple> LONGER = tuple(Types.LONG, Types.STRING, Types.STRING, Types.LONG);
    private static final TypeInformation<Tuple> SHORTER = tuple(Types.LONG, Types.STRING);
    private static final TypeInformation<Tuple> BLOB =
            tuple(Types.LONG, Types.STRING, Types.PRIMITIVE_ARRAY(Types.BYTE));
    private static final KeySelector<Tuple, String> ACCOUNT = record -> record.getField(1);
    private static final KeySelector<Tuple, String> BUCKET = record -> "k" + record.<Long>getField(0) % 97;

    private final Jobs jobs;
    private final String name;
    private final boolean edited;
    private final boolean uids;
    private final boolean names;

    private ChangeJobs(Jobs jobs, List<String> words) {
        this.jobs = jobs;
        name = words.get(1);
        edited = words.get(0).equals("new");
        names = !words.contains("no-names");
        uids = names && !words.contains("no-uids");
    }

    static void build(Jobs jobs, String job) {
        ChangeJobs builder = new ChangeJobs(jobs, List.of(job.split(":")));
        if (job.startsWith("fault:")) builder.fault();
        else builder.change();
    }

    private void change() {
        switch (name) {
            case "unchanged" -> probe("probe", exchange(source()));
            case "middle-added" -> {
                DataStream<Tuple> sent = step("send", stepIf(edited, "before", source()));
                step("tail", stepIf(edited, "after", probe("probe", exchange(sent))));
            }
            case "chains-split" -> {
                SingleOutputStreamOperator<Tuple> sent = step("send", source());
                SingleOutputStreamOperator<Tuple> tail = step("tail", probe("probe", exchange(sent)));
                if (edited) List.of(sent, tail).forEach(SingleOutputStreamOperator::startNewChain);
            }
            case "branch-last", "branch-earlier" -> {
                DataStream<Tuple> source = source();
                if (edited && name.equals("branch-earlier")) probe("audit", source.rebalance());
                probe("probe", exchange(source));
                if (edited && name.equals("branch-last")) probe("audit", source.rebalance());
            }
            case "branches-swapped" -> {
                DataStream<Tuple> source = source();
                if (edited) probe("audit", source.rebalance());
                probe("probe", exchange(source));
                if (!edited) probe("audit", source.rebalance());
            }
            case "first-added" -> ends(false, edited);
            case "last-added" -> ends(edited, false);
            case "ends-added" -> ends(edited, edited);
            case "first-removed" -> ends(false, !edited);
            case "last-removed" -> ends(!edited, false);
            case "input-earlier" -> inputs(SHORTER, id -> Tuple2.of(id, Jobs.name(id)));
            case "like-input-earlier" -> inputs(NOTE, ChangeJobs::note);
            case "keyed-anew" -> probe("probe", edited ? source().keyBy(ACCOUNT, Types.STRING) : source().rebalance());
            case "key-changed" -> probe("probe", source().keyBy(edited ? BUCKET : ACCOUNT, Types.STRING));
            case "chained" -> probe("probe", edited ? source() : source().rebalance()).setParallelism(jobs.upstream);
            // These two are not edited, but restored with both parallelisms equal.
            case "implicit-rebalance" -> probe("probe", source());
            case "explicit-rebalance" -> probe("probe", source().rebalance());
            case "type-changed" -> probe("probe", exchange(!edited ? source()
                    : source("source", LONGER, 0, id -> Tuple4.of(id, Jobs.name(id), "", id))));
            case "max-changed" -> probe("probe", exchange(source())).setMaxParallelism(edited ? 64 : 128);
            default -> throw new IllegalArgumentException("no change is called " + name);
        }
    }

    /** One edge, with or without a further operator at the end of the sender and at the head of the receiver. */
    private void ends(boolean last, boolean first) {
        DataStream<Tuple> received = exchange(stepIf(last, "last", source()));
        if (first) {
            received = step("first", received).setParallelism(jobs.parallelism);
            if (uids) received = DataStreamUtils.reinterpretAsKeyedStream(received, ACCOUNT, Types.STRING);
        }
        probe("probe", received);
    }

    /** Gates are numbered in the order in which their sources were declared. */
    private void inputs(TypeInformation<Tuple> rightType, Endless.Maker<Tuple> maker) {
        DataStream<Tuple> right = edited ? source("right", rightType, 100, maker) : null;
        DataStream<Tuple> left = source("left", NOTE, 0, ChangeJobs::note);
        if (!edited) right = source("right", rightType, 100, maker);
        join(exchange(left), exchange(right));
    }

    private void fault() {
        DataStream<Tuple> source = name.contains("custom") ? source("source", BLOB, 0, ChangeJobs::blob) : source();
        String[] words = name.split("-");
        switch (words[0]) {
            // twin-A-B: two edges between the same tasks. Each has a filter, so that they keep their order.
            case "twin" -> join(partition(words[1], filter("left", source, !words[1].startsWith("idle"))),
                    partition(words[2], filter("right", source, !words[2].startsWith("idle"))));
            case "custom" -> probe("probe", partition("custom", source));
            // sibling-A: beside a hash edge, an edge of the kind A to a task that is as wide as the source.
            case "sibling" -> {
                probe("probe", partition("hash", source));
                if (words[1].equals("forward")) step("other", source).startNewChain();
                else probe("other", partition(words[1], source)).setParallelism(jobs.upstream);
            }
            // Two inputs from different tasks, one of which has nothing in flight.
            case "idle" -> join(partition("hash", source),
                    partition("hash", step("relay", filter("none", source, false).rebalance())));
            default -> throw new IllegalArgumentException("no fault is called " + name);
        }
    }

    private DataStream<Tuple> partition(String kind, DataStream<Tuple> stream) {
        return switch (kind.replace("idle_", "")) {
            case "hash" -> stream.keyBy(ACCOUNT, Types.STRING);
            case "bucket" -> stream.keyBy(BUCKET, Types.STRING);
            case "rebalance" -> stream.rebalance();
            case "shuffle" -> stream.shuffle();
            case "global" -> stream.global();
            case "broadcast" -> stream.broadcast();
            case "rescale" -> stream.rescale();
            case "custom" -> {
                jobs.env.getCheckpointConfig().setForceUnalignedCheckpoints(true);
                yield stream.partitionCustom((key, width) -> Math.floorMod(key.hashCode(), width), ACCOUNT);
            }
            default -> throw new IllegalArgumentException("no partitioner is called " + kind);
        };
    }

    private DataStream<Tuple> exchange(DataStream<Tuple> stream) {
        return partition(uids ? "hash" : "rebalance", stream);
    }

    private DataStream<Tuple> source() {
        return source("source", NOTE, 0, ChangeJobs::note);
    }

    /** Without watermarks, so that an edge behind a filter can be empty. */
    private DataStream<Tuple> source(String role, TypeInformation<Tuple> type, int reader, Endless.Maker<Tuple> maker) {
        jobs.endless += jobs.upstream;
        String called = names ? label(role) : "source";
        SingleOutputStreamOperator<Tuple> source = jobs.env
                .fromSource(new Endless<>(maker, reader, false, 0), WatermarkStrategy.noWatermarks(), called, type);
        if (uids) source.uid(label(role));
        return source.setParallelism(jobs.upstream);
    }

    private SingleOutputStreamOperator<Tuple> step(String role, DataStream<Tuple> input) {
        return named(role, input.map(record -> record, input.getType())).setParallelism(input.getParallelism());
    }

    private DataStream<Tuple> stepIf(boolean present, String role, DataStream<Tuple> input) {
        return present ? step(role, input) : input;
    }

    private DataStream<Tuple> filter(String role, DataStream<Tuple> input, boolean passes) {
        return named(role, input.filter(record -> passes)).setParallelism(input.getParallelism());
    }

    private SingleOutputStreamOperator<Tuple> probe(String role, DataStream<Tuple> input) {
        SingleOutputStreamOperator<Tuple> probe =
                input.transform("Process", input.getType(), new Probe<>(label(role), true));
        // As a user's function is.
        ((PhysicalTransformation<?>) probe.getTransformation()).setChainingStrategy(ChainingStrategy.ALWAYS);
        return named(role, probe).setParallelism(jobs.parallelism);
    }

    private void join(DataStream<Tuple> left, DataStream<Tuple> right) {
        named("probe", left.connect(right).transform("Co-Process", Types.LONG, new Probe.Two<>(label("probe"))))
                .setParallelism(jobs.parallelism);
    }

    private <T> SingleOutputStreamOperator<T> named(String role, SingleOutputStreamOperator<T> operator) {
        if (uids) operator.uid(label(role));
        return names ? operator.name(label(role)) : operator;
    }

    private String label(String role) {
        return name + "." + role;
    }

    /** Long enough that the buffers hold few, and that nearly every buffer ends inside one. */
    private static Tuple note(long id) {
        return Tuple3.of(id, Jobs.name(id), "x".repeat(100 + (int) (Jobs.mix(id) % 200)));
    }

    /** Flink fails if it begins to read inside one. Inside a note it would find a huge length, and wait in silence. */
    private static Tuple blob(long id) {
        byte[] ones = new byte[200 + (int) (Jobs.mix(id) % 200)];
        Arrays.fill(ones, (byte) -1);
        return Tuple3.of(id, Jobs.name(id), ones);
    }

    private static TypeInformation<Tuple> tuple(TypeInformation<?>... fields) {
        return Types.TUPLE(fields);
    }
}
