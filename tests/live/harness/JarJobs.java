import java.io.IOException;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.time.*;
import java.util.*;
import org.apache.avro.Schema;
import org.apache.avro.SchemaBuilder;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.util.Utf8;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.SerializerConfig;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.common.typeutils.TypeSerializerSnapshot;
import org.apache.flink.api.common.typeutils.base.TypeSerializerSingleton;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.typeutils.GenericTypeInfo;
import org.apache.flink.core.memory.DataInputView;
import org.apache.flink.core.memory.DataOutputView;
import org.apache.flink.formats.avro.typeutils.GenericRecordAvroTypeInfo;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.types.Row;

/** Edges that only the job's own code can read or route, and key selectors that only seem to read a field. */
public final class JarJobs {
    /** No record has this id, so the data cannot show that a selector tests for it. */
    private static final long RARE_ID = -1;
    private static final Schema ACCOUNT =
            SchemaBuilder.record("Account").fields().requiredLong("id").requiredString("name").endRecord();
    /** It is recursive, so none of spill's own types can read it. */
    private static final Schema NODE = new Schema.Parser().parse("""
            {"type": "record", "name": "Node", "fields": [
              {"name": "id", "type": "long"},
              {"name": "tier", "type": {"type": "enum", "name": "Tier", "symbols": ["FREE", "GOLD"]}},
              {"name": "tag", "type": {"type": "fixed", "name": "Tag", "size": 2}},
              {"name": "size", "type": ["null", "long", "double", "string"]},
              {"name": "marks", "type": {"type": "map", "values": "float"}},
              {"name": "children", "type": {"type": "array", "items": "Node"}},
              {"name": "next", "type": ["null", "Node"]}]}""");

    private static GenericRecord node(long id) {
        GenericRecord node = new GenericData.Record(NODE);
        node.put("id", id);
        node.put("tier", new GenericData.EnumSymbol(NODE.getField("tier").schema(), "FREE"));
        node.put("tag", new GenericData.Fixed(NODE.getField("tag").schema(), new byte[2]));
        node.put("size", id);
        node.put("marks", Map.of("a", 0.5f));
        node.put("children", List.of());
        return node;
    }

    public static class Visit {
        public long id;
        private String user;
        public String other;

        public String getUser() { return user; }
        public void setUser(String user) { this.user = user; }
    }

    public static class Room {
        public String wing;

        @Override public int hashCode() { return wing == null ? -1 : wing.hashCode(); }
        @Override public boolean equals(Object other) { return Objects.equals(wing, ((Room) other).wing); }
    }

    public static class Stay {
        public long id;
        public Room room = new Room();

        public Stay() {}
        Stay(long id) { this.id = id; room.wing = Jobs.name(id); }
    }

    public record Badge(long number) {
        @Override public int hashCode() { return (int) number; }
    }

    public record Entry(long id, Badge badge) {}

    public record Leg(Room room) {}

    public static class Trip {
        public long id;
        public Leg leg;

        public Trip() {}
        Trip(long id) { this.id = id; leg = new Leg(new Stay(id).room); }
    }

    static final class ByUser implements KeySelector<Visit, Tuple2<String, Long>> {
        public Tuple2<String, Long> getKey(Visit visit) { return new Tuple2<>(visit.getUser(), visit.id); }
    }

    enum Colour { RED { @Override public String toString() { return "not its name"; } } }

    static class Part {
        private final int weight = 3;
        private final int size = 1;
    }

    static final class Wheel extends Part {
        private final char size = 'é';
    }

    /** Left to Kryo. Only the id differs between two of them. */
    static final class Sundry {
        private final long id;
        private final String text = "a\"\u001b\u202e\u007f🙂";
        private final float ratio = 0.1f;
        private final double none = Double.NaN;
        private final byte[] bytes = {1, -2};
        private final int[] numbers = {1, 2};
        private final BigDecimal price = new BigDecimal("1E+3");
        private final BigInteger serial = BigInteger.TWO.pow(70);
        private final Instant at = Instant.ofEpochSecond(1, 5);
        private final LocalDateTime local = LocalDateTime.of(2024, 1, 31, 12, 0);
        private final Duration gap = Duration.ofMillis(-90_250);
        private final ZonedDateTime zoned = local.atZone(ZoneId.of("Europe/Oslo"));
        private final Date date = new Date(250);
        private final Colour colour = Colour.RED;
        private final Map<Integer, List<String>> lists = new TreeMap<>(Map.of(7, new ArrayList<>(List.of("x"))));
        private final List<Part> parts = new ArrayList<>(List.of(new Part(), new Wheel()));
        private final Sundry self = this;

        Sundry(long id) { this.id = id; }
    }

    static final class FromScala {
        private final long id;
        private final scala.Option<String> some = scala.Option.apply("x");
        private final scala.Option<String> none = scala.Option.empty();
        private final scala.Tuple2<String, Integer> pair = new scala.Tuple2<>("a", 1);
        private final scala.collection.immutable.List<String> list =
                scala.collection.immutable.List$.MODULE$.<String>empty().$colon$colon("b");
        private final scala.collection.immutable.Map<String, Integer> map =
                new scala.collection.immutable.Map.Map1<>("k", 2);

        FromScala(long id) { this.id = id; }
    }

    public record Ticket(long id) {}

    /**
     * The variable TICKET_FAULT, as `throws ID`, `exits ID` or `hangs ID`, makes it fail on a record. With `sulks ID` it
     * throws, and cannot be duplicated, like that of a sink's committables.
     */
    static final class TicketSerializer extends TypeSerializerSingleton<Ticket> {
        private static final String FAULT = System.getenv().getOrDefault("TICKET_FAULT", "");

        public void serialize(Ticket ticket, DataOutputView out) throws IOException {
            out.writeUTF(Long.toString(ticket.id, 36));
        }

        public Ticket deserialize(DataInputView in) throws IOException {
            long id = Long.parseLong(in.readUTF(), 36);
            if (FAULT.equals("throws " + id) || FAULT.equals("throws always")) throw new IOException("bad ticket " + id);
            if (FAULT.equals("sulks " + id)) throw new IOException("bad ticket " + id);
            if (FAULT.equals("exits " + id)) Runtime.getRuntime().halt(9);
            while (FAULT.equals("hangs " + id)) java.util.concurrent.locks.LockSupport.park();
            return new Ticket(id);
        }

        public TypeSerializerSingleton<Ticket> duplicate() {
            if (FAULT.startsWith("sulks")) throw new ClassCastException("no duplicate");
            return this;
        }

        public boolean isImmutableType() { return true; }
        public Ticket createInstance() { return new Ticket(0); }
        public Ticket copy(Ticket from) { return from; }
        public Ticket copy(Ticket from, Ticket reuse) { return from; }
        public int getLength() { return -1; }
        public Ticket deserialize(Ticket reuse, DataInputView in) throws IOException { return deserialize(in); }
        public void copy(DataInputView in, DataOutputView out) throws IOException { out.writeUTF(in.readUTF()); }
        public TypeSerializerSnapshot<Ticket> snapshotConfiguration() { return null; }
    }

    static final class TicketType extends GenericTypeInfo<Ticket> {
        TicketType() { super(Ticket.class); }

        @Override
        public TypeSerializer<Ticket> createSerializer(SerializerConfig config) { return new TicketSerializer(); }
    }

    static void build(Jobs jobs, String job) {
        TypeInformation<Visit> visit = Types.POJO(Visit.class);
        switch (job) {
            case "jar-getter" -> jobs.edge(job, visit, JarJobs::visit, Types.STRING, Visit::getUser);
            case "jar-selector-class" ->
                    jobs.edge(job, visit, JarJobs::visit, Types.TUPLE(Types.STRING, Types.LONG), new ByUser());
            case "jar-trimmed" -> jobs.edge(job, visit, JarJobs::visit, Types.STRING, v -> v.getUser().trim());
            case "jar-branch" ->
                    jobs.edge(job, visit, JarJobs::visit, Types.STRING, v -> v.id == RARE_ID ? v.other : v.getUser());
            case "jar-utf8" -> jobs.edge(job, new GenericRecordAvroTypeInfo(ACCOUNT), JarJobs::account,
                    new GenericTypeInfo<>(Object.class), record -> record.get("name"));
            case "jar-tree" ->
                    jobs.edge(job, new GenericRecordAvroTypeInfo(NODE), JarJobs::node, Types.LONG, n -> (Long) n.get("id"));
            case "jar-odd-hash" -> jobs.edge(job, Types.POJO(Stay.class), Stay::new, Types.POJO(Room.class), s -> s.room);
            case "jar-nested-key" -> jobs.edge(job, Types.POJO(Trip.class), Trip::new, Types.POJO(Leg.class), t -> t.leg);
            case "jar-cast" -> jobs.edge(job, Types.POJO(Entry.class), id -> new Entry(id, new Badge(id % 500)),
                    Types.POJO(Badge.class), Entry::badge);
            case "jar-row" -> jobs.edge(job,
                    Types.ROW_NAMED(new String[] {"id", "part"}, Types.LONG, new GenericTypeInfo<>(Part.class)),
                    id -> Row.of(id, new Part()), Types.LONG, row -> row.getFieldAs(0));
            case "jar-kryo" -> jobs.edge(job, new GenericTypeInfo<>(Sundry.class), Sundry::new, Types.LONG, s -> s.id % 9);
            case "jar-scala" ->
                    jobs.edge(job, new GenericTypeInfo<>(FromScala.class), FromScala::new, Types.LONG, s -> s.id);
            case "jar-serializer" -> jobs.edge(job, new TicketType(), Ticket::new, Types.LONG, Ticket::id);
            case "jar-keyless" -> jobs.probe(job, tickets(jobs, job).rebalance(), true);
            case "jar-partitioner" -> jobs.probe(job, jobs.source(job + "-source", visit, jobs.upstream, 0, true, JarJobs::visit)
                    .partitionCustom((Long id, int count) -> (int) (Jobs.mix(id) % count), v -> v.id), true);
            case "jar-default-parallelism" -> {
                // Whether the map is chained to the source, and so every id, depends on the default parallelism.
                jobs.endless += jobs.upstream;
                jobs.env.fromSource(new Endless<>(JarJobs::visit, 0, true, 0), WatermarkStrategy.noWatermarks(), "in", visit)
                        .setParallelism(jobs.upstream).filter(v -> true).setParallelism(jobs.upstream)
                        .filter(v -> true).setParallelism(jobs.upstream)
                        .map(v -> v, visit).keyBy(Visit::getUser).transform("visits", visit, new Probe<>(null, true));
            }
            default -> throw new IllegalArgumentException("there is no job " + job);
        }
    }

    private static DataStream<Ticket> tickets(Jobs jobs, String job) {
        return jobs.source(job + "-source", new TicketType(), jobs.upstream, 0, true, Ticket::new);
    }

    /** In ASCII, a Utf8 may have the hash code of its String. */
    private static GenericRecord account(long id) {
        GenericRecord account = new GenericData.Record(ACCOUNT);
        account.put("id", id);
        account.put("name", new Utf8("name" + Jobs.mix(id) % 100));
        return account;
    }

    private static Visit visit(long id) {
        Visit visit = new Visit();
        visit.id = id;
        visit.user = Jobs.name(id);
        visit.other = "/" + id;
        return visit;
    }
}
