import java.io.Serializable;
import java.util.Arrays;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.api.java.tuple.Tuple4;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.types.Row;

/** The jobs of the live tests and the corpus. Every record carries a unique id. */
public final class Jobs {
    private static final String[] NAMES = {
        "ada", "bo", "zoë", "josé", "李雷", "さくら", "🙂", "", "Łukasz", "a-rather-long-account-name"
    };
    private static final TypeInformation<Tuple3<Long, String, Double>> ORDER =
            Types.TUPLE(Types.LONG, Types.STRING, Types.DOUBLE);
    private static final TypeInformation<Tuple2<Long, Long>> PAIR = Types.TUPLE(Types.LONG, Types.LONG);

    public static class Click implements Serializable {
        public long id;
        public String url;
        public int user;
        public Double score;
        public boolean bot;
    }

    final StreamExecutionEnvironment env;
    final int upstream;
    final int parallelism;
    /** How many source subtasks emit without end, and how many finish. */
    int endless;
    int finishing;
    /** The input of the latest probe. */
    DataStream<?> probed;

    Jobs(StreamExecutionEnvironment env, int upstream, int parallelism) {
        this.env = env;
        this.upstream = upstream;
        this.parallelism = parallelism;
    }

    void build(String job) throws Exception {
        switch (job) {
            case "orders":
                probe("totals", orders("orders", upstream, 0).keyBy(o -> o.f1, Types.STRING), true);
                break;
            case "long-keys":
                probe("totals", pairs("pairs", upstream, 0).keyBy(p -> p.f1, Types.LONG), true);
                break;
            case "pojo":
                probe("sessions", source("clicks", Types.POJO(Click.class), upstream, 0, true, Jobs::click)
                        .keyBy(c -> c.user, Types.INT), true);
                break;
            case "rows":
                TypeInformation<Row> row = Types.ROW(Types.LONG, Types.STRING, Types.INT, Types.DOUBLE);
                probe("totals", source("rows", row, upstream, 0, false, Jobs::row)
                        .keyBy(r -> (String) r.getField(1), Types.STRING), true);
                break;
            case "large-records":
                TypeInformation<Tuple3<Long, byte[], String>> blob =
                        Types.TUPLE(Types.LONG, Types.PRIMITIVE_ARRAY(Types.BYTE), Types.STRING);
                probe("store", source("blobs", blob, upstream, 0, false, Jobs::blob)
                        .keyBy(b -> b.f2, Types.STRING), true);
                break;
            case "tuple-keys":
                TypeInformation<Tuple4<Long, String, Integer, Boolean>> wide =
                        Types.TUPLE(Types.LONG, Types.STRING, Types.INT, Types.BOOLEAN);
                KeySelector<Tuple4<Long, String, Integer, Boolean>, Tuple2<Integer, String>> key =
                        t -> Tuple2.of(t.f2, t.f1);
                probe("totals", source("events", wide, upstream, 0, true,
                                id -> Tuple4.of(id, name(id), (int) (mix(id) % 9) - 4, id % 2 == 0))
                        .keyBy(key, Types.TUPLE(Types.INT, Types.STRING)), true);
                break;
            case "pipeline":
                DataStream<Tuple3<Long, String, Double>> enriched =
                        probe("enrich", orders("orders", upstream, 0).keyBy(o -> o.f1, Types.STRING), false);
                probe("totals", enriched.keyBy(o -> o.f0, Types.LONG), true);
                break;
            case "two-inputs":
                DataStream<Tuple3<Long, String, Double>> left = orders("orders", upstream, 0);
                DataStream<Tuple2<Long, Long>> right = pairs("payments", upstream + 1, 100);
                left.connect(right)
                        .keyBy(o -> o.f0, p -> p.f1, Types.LONG)
                        .transform("join", Types.LONG, new Probe.Two<>("join"))
                        .uid("join").name("join").setParallelism(parallelism);
                break;
            case "twin-edges":
                DataStream<Tuple3<Long, String, Double>> both = orders("orders", upstream, 0);
                both.rebalance().connect(both.keyBy(o -> o.f1, Types.STRING))
                        .transform("join", Types.LONG, new Probe.Two<>("join"))
                        .uid("join").name("join").setParallelism(parallelism);
                break;
            case "union":
                probe("totals", orders("shop", upstream, 0).union(orders("app", upstream, 100))
                        .keyBy(o -> o.f1, Types.STRING), true);
                break;
            case "rebalance":
                probe("format", orders("orders", upstream, 0).rebalance(), true);
                break;
            case "no-uids":
                env.fromSource(new Endless<>(Jobs::order, 0, true, 0), WatermarkStrategy.noWatermarks(), "in", ORDER)
                        .setParallelism(upstream)
                        .map(o -> o, ORDER).setParallelism(upstream)
                        .keyBy(o -> o.f1, Types.STRING)
                        .transform("totals", ORDER, new Probe<>(null, true))
                        .filter(o -> false);
                endless += upstream;
                break;
            case "finished":
                probe("survivor", finishing("partly", 1, 0).keyBy(o -> o.f1, Types.STRING), true);
                finishing("wholly", upstream, 100);
                break;
            default:
                if (job.startsWith("sql")) new SqlJobs(this).build(job);
                else if (job.matches("(old|new|fault):.*")) ChangeJobs.build(this, job);
                else if (job.startsWith("java-")) new EverydayJobs(this).build(job);
                else if (job.startsWith("table-")) new TableJobs(this).build(job);
                else if (job.startsWith("avro-")) AvroJobs.build(this, job);
                else if (job.startsWith("key-")) KeyJobs.build(this, job);
                else if (job.startsWith("jar-")) JarJobs.build(this, job);
                else new TypeJobs(this).build(job);
        }
    }

    public static DataStream<?> ordersForPython(StreamExecutionEnvironment env, int width, boolean restoring) {
        System.setProperty("restoring", String.valueOf(restoring));
        return new Jobs(env, width, width).orders("orders", width, 0);
    }

    DataStream<Tuple3<Long, String, Double>> orders(String uid, int width, int firstReader) {
        return source(uid, ORDER, width, firstReader, true, Jobs::order);
    }

    private DataStream<Tuple2<Long, Long>> pairs(String uid, int width, int firstReader) {
        return source(uid, PAIR, width, firstReader, false,
                id -> Tuple2.of(id, id % 7 == 0 ? -mix(id) : mix(id) % 500));
    }

    private DataStream<Tuple3<Long, String, Double>> finishing(String uid, int subtasks, int firstReader) {
        DataStream<Tuple3<Long, String, Double>> orders = env
                .fromSource(new Endless<>(Jobs::order, firstReader, true, subtasks), WatermarkStrategy.noWatermarks(),
                        uid, ORDER)
                .uid(uid).setParallelism(upstream);
        env.addOperator(orders.getTransformation());
        endless += upstream - subtasks;
        finishing += subtasks;
        return orders;
    }

    <T> DataStream<T> source(
            String uid, TypeInformation<T> type, int width, int firstReader, boolean timed, Endless.Maker<T> maker) {
        endless += width;
        return env.fromSource(new Endless<>(maker, firstReader, timed, 0), WatermarkStrategy.noWatermarks(), uid, type)
                .uid(uid).setParallelism(width);
    }

    /** A hash edge from the uid `NAME-source` to the uid `NAME`. */
    <T, K> void edge(String name, TypeInformation<T> type, Endless.Maker<T> maker, TypeInformation<K> keyType,
            KeySelector<T, K> key) {
        probe(name, source(name + "-source", type, upstream, 0, true, maker).keyBy(key, keyType), true);
    }

    <T> DataStream<T> probe(String uid, DataStream<T> input, boolean last) {
        probed = input;
        return input.transform(uid, input.getType(), new Probe<>(uid, last)).uid(uid).setParallelism(parallelism);
    }

    static long mix(long id) {
        long x = (id + 1) * 0x9E3779B97F4A7C15L;
        return (x ^ (x >>> 29)) >>> 1;
    }

    /** One of the choices. Different salts choose independently. */
    @SafeVarargs
    static <T> T pick(long id, int salt, T... choices) {
        return choices[(int) (mix(mix(id) + salt) % choices.length)];
    }

    static <T> T sometimesNull(long id, int salt, T value) {
        return mix(mix(id) - salt) % 5 == 0 ? null : value;
    }

    static String name(long id) {
        String name = NAMES[(int) (mix(id) % NAMES.length)];
        return name.isEmpty() ? name : name + mix(id + 7) % 40;
    }

    private static Tuple3<Long, String, Double> order(long id) {
        return Tuple3.of(id, name(id), (mix(id + 1) % 40_000) / 4.0);
    }

    private static Click click(long id) {
        Click click = new Click();
        click.id = id;
        click.url = id % 5 == 0 ? null : "/u/" + name(id);
        click.user = (int) (mix(id) % 2000) - 1000;
        click.score = id % 3 == 0 ? null : (mix(id) % 100) / 8.0;
        click.bot = id % 11 == 0;
        return click;
    }

    private static Row row(long id) {
        return Row.of(id, name(id), id % 4 == 0 ? null : (int) (mix(id) % 100), id % 9 == 0 ? null : id % 64 / 2.0);
    }

    private static Tuple3<Long, byte[], String> blob(long id) {
        byte[] body = new byte[(int) (mix(id) % (id % 4 == 0 ? 60_000 : 3_000))];
        Arrays.fill(body, (byte) id);
        return Tuple3.of(id, body, name(id));
    }
}
