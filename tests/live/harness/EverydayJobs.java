import java.math.BigDecimal;
import java.math.BigInteger;
import java.sql.Time;
import java.sql.Timestamp;
import java.time.*;
import java.util.*;
import org.apache.flink.api.common.serialization.SerializerConfigImpl;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.api.java.tuple.*;
import org.apache.flink.types.Either;
import org.apache.flink.types.Row;

/** Edges of big numbers, dates and times, sets, `Either`, enums by name, and a POJO's subclasses. */
public final class EverydayJobs {
    public enum Status { NEW, PAID, GELÖSCHT }

    /** Marks a class that stands where its superclass is declared. */
    interface Subclass {}

    public static class Invoice {
        public long id;
        public BigDecimal total;
        public BigInteger serial;
        public Date created;
        public java.sql.Date due;
        public Time cutoff;
        public Timestamp paid;
        public Instant seen;
        public Status status;
        public BigDecimal[] parts;
    }

    public static class Tagged {
        public long id;
        public Set<String> tags;
        public Set<Integer> sizes;
    }

    public static class Parcel {
        public long id;
        public String to;
    }

    /** Its fields sort before and between those of its superclass. */
    public static class Gift extends Parcel implements Subclass {
        public String greeting;
        public BigDecimal price;
    }

    public static class Bulk extends Parcel implements Subclass {
        public int pallets;
    }

    public static class Frozen extends Bulk {
        public Double celsius;
    }

    public static class Letter extends Parcel implements Subclass {}

    public static class Van {
        public long id;
        public Parcel first;
        public Parcel[] load;
        public String plate;
    }

    private static final TypeInformation<?>[] SCALARS = {Types.LONG, Types.BIG_DEC, Types.BIG_INT,
        TypeInformation.of(Date.class), Types.SQL_DATE, Types.SQL_TIME, Types.SQL_TIMESTAMP, Types.LOCAL_DATE,
        Types.LOCAL_TIME, Types.LOCAL_DATE_TIME};
    private static final List<String> KEYS = List.of("id", "bigdecimal", "biginteger", "date", "sql-date", "sql-time",
            "sql-timestamp", "local-date", "local-time", "local-datetime");
    private static final int TIMESTAMP = KEYS.indexOf("sql-timestamp");
    private static final long DAY_MS = 86_400_000L;

    private final Jobs jobs;

    EverydayJobs(Jobs jobs) {
        this.jobs = jobs;
    }

    void build(String job) throws Exception {
        TypeInformation<Tuple> tuple = Types.TUPLE(SCALARS);
        TypeInformation<Row> row = Types.ROW(SCALARS);
        switch (job) {
            case "java-null-keys" -> jobs.edge(job, tuple, id -> scalars(id, 0), tuple, t -> t);
            case "java-row" -> jobs.edge(job, row, EverydayJobs::row, row, r -> r);
            case "java-pojo" -> jobs.edge(job, Types.POJO(Invoice.class), EverydayJobs::invoice, Types.LONG, i -> i.id);
            case "java-collections" -> jobs.edge(job,
                    Types.TUPLE(Types.LIST(Types.LOCAL_DATE_TIME), Types.MAP(Types.LOCAL_DATE, Types.BIG_DEC),
                            Types.OBJECT_ARRAY(Types.SQL_TIMESTAMP), Types.LIST(Types.ENUM(Status.class)), Types.LONG),
                    EverydayJobs::collections, Types.LONG, t -> t.f4);
            case "java-either" -> jobs.edge(job,
                    Types.TUPLE(Types.EITHER(Types.STRING, Types.BIG_DEC),
                            Types.LIST(Types.EITHER(Types.TUPLE(Types.INT, Types.STRING),
                                    Types.EITHER(Types.LONG, Types.LONG))), Types.LONG),
                    EverydayJobs::eithers, Types.LONG, t -> t.f2);
            case "java-declared-sets" -> jobs.edge(job,
                    Types.TUPLE(setOf(Types.STRING), setOf(Types.INT), Types.LONG),
                    id -> Tuple3.of(tags(id), sizes(id), id), Types.LONG, t -> t.f2);
            case "java-reflected-sets" -> jobs.edge(
                    job, Types.POJO(Tagged.class), EverydayJobs::tagged, Types.LONG, t -> t.id);
            case "java-subclasses" -> {
                register();
                jobs.edge(job, Types.POJO(Parcel.class), EverydayJobs::parcel, Types.STRING, p -> p.to);
            }
            case "java-nested-subclasses" -> {
                register();
                jobs.edge(job, Types.POJO(Van.class), EverydayJobs::van,
                        Types.TUPLE(Types.STRING, Types.LONG), v -> Tuple2.of(v.plate, v.first.id));
            }
            default -> byScalar(job, KEYS.indexOf(job.replaceAll("^java-|-key$", "")));
        }
    }

    @SuppressWarnings("unchecked")
    private void byScalar(String job, int field) {
        if (field < 0) throw new IllegalArgumentException("there is no job " + job);
        KeySelector<Tuple, Object> key = t -> t.getField(field);
        jobs.edge(job, Types.TUPLE(SCALARS), id -> scalars(id, field), (TypeInformation<Object>) SCALARS[field], key);
    }

    /** Their tags are 0 and 1. The other subclasses are written with their names. */
    private void register() {
        SerializerConfigImpl config = (SerializerConfigImpl) jobs.env.getConfig().getSerializerConfig();
        config.registerPojoType(Bulk.class);
        config.registerPojoType(Letter.class);
    }

    /** By name, since Flink 1 has no such class. */
    @SuppressWarnings("unchecked")
    private static <T> TypeInformation<Set<T>> setOf(TypeInformation<T> item) throws ReflectiveOperationException {
        return (TypeInformation<Set<T>>) Class.forName("org.apache.flink.api.java.typeutils.SetTypeInfo")
                .getConstructor(TypeInformation.class).newInstance(item);
    }

    private static long signed(long id) {
        return id % 2 == 0 ? Jobs.mix(id) : -Jobs.mix(id);
    }

    /** Around the sizes at which Java changes how it holds and hashes the digits. */
    static BigInteger integer(long id) {
        BigInteger power = BigInteger.ONE.shiftLeft(Jobs.pick(id, 31, 7, 8, 31, 32, 63, 64, 128));
        return Jobs.pick(id, 32, BigInteger.valueOf(id % 3 - 1), power, power.negate(), power.subtract(BigInteger.ONE),
                BigInteger.valueOf(signed(id) % 100_000), BigInteger.valueOf(signed(id)),
                BigInteger.valueOf(signed(id)).pow(5));
    }

    /** Flink writes the constants ZERO, ONE and TEN by a path of their own. */
    static BigDecimal decimal(long id) {
        BigDecimal any = new BigDecimal(integer(id), Jobs.pick(id, 33, 0, 2, 2, 10, 45, -3));
        return Jobs.pick(id, 34, any, any, any, Jobs.pick(id, 35, BigDecimal.ZERO, BigDecimal.ONE, BigDecimal.TEN));
    }

    private static long millis(long id) {
        return Jobs.pick(id, 36, 0L, -1L, 1_700_000_000_000L + id, signed(id) % 4_000_000_000_000L,
                signed(id) % 2_000_000_000L * 1000, signed(id) % (1L << 50));
    }

    private static int nanos(long id) {
        return Jobs.pick(id, 37, 0, 120_000_000, 123_456_000, 999_999_999, 1);
    }

    private static Timestamp timestamp(long id) {
        Timestamp timestamp = new Timestamp(millis(id));
        timestamp.setNanos(nanos(id));
        return timestamp;
    }

    private static java.sql.Date sqlDate(long id) {
        return new java.sql.Date(Math.floorDiv(millis(id + 1), DAY_MS) * DAY_MS);
    }

    private static Time sqlTime(long id) {
        return new Time(Math.floorMod(millis(id + 2), DAY_MS));
    }

    private static LocalDate date(long id) {
        return Jobs.pick(id, 38, LocalDate.MIN, LocalDate.MAX, LocalDate.of(2024, 2, 29), LocalDate.of(0, 1, 1),
                LocalDate.ofEpochDay(signed(id) % 40_000), LocalDate.ofEpochDay(signed(id) % 4_000_000));
    }

    private static LocalTime time(long id) {
        LocalTime any = LocalTime.ofSecondOfDay(Jobs.mix(id) % 86_400).withNano(nanos(id));
        return Jobs.pick(id, 39, LocalTime.MIN, LocalTime.MAX, LocalTime.NOON, any, any, any);
    }

    /** Flink refuses a null as the whole key, and cannot read back the null that it writes for a `Timestamp`. */
    private static Tuple scalars(long id, int key) {
        Tuple tuple = Tuple10.of(id, decimal(id), integer(id + 1), new Date(millis(id + 3)), sqlDate(id), sqlTime(id),
                timestamp(id), date(id), time(id), LocalDateTime.of(date(id + 1), time(id + 1)));
        for (int i = 1; i < tuple.getArity(); i++) {
            if (i != key && i != TIMESTAMP) tuple.setField(Jobs.sometimesNull(id, i, tuple.getField(i)), i);
        }
        return tuple;
    }

    private static Row row(long id) {
        Tuple tuple = scalars(id, 0);
        Row row = new Row(tuple.getArity());
        for (int i = 0; i < tuple.getArity(); i++) row.setField(i, tuple.getField(i));
        row.setField(TIMESTAMP, Jobs.sometimesNull(id, TIMESTAMP, timestamp(id)));
        return row;
    }

    private static Invoice invoice(long id) {
        Tuple tuple = scalars(id, 0);
        Invoice invoice = new Invoice();
        invoice.id = id;
        invoice.total = tuple.getField(1);
        invoice.serial = tuple.getField(2);
        invoice.created = tuple.getField(3);
        invoice.due = tuple.getField(4);
        invoice.cutoff = tuple.getField(5);
        invoice.paid = Jobs.sometimesNull(id, TIMESTAMP, timestamp(id));
        invoice.seen = Jobs.sometimesNull(id, 11, Instant.ofEpochMilli(millis(id)));
        invoice.status = Jobs.sometimesNull(id, 12, Jobs.pick(id, 12, Status.values()));
        invoice.parts = Jobs.pick(id, 13, null, new BigDecimal[0], new BigDecimal[] {decimal(id + 1), null});
        return invoice;
    }

    private static Tuple5<List<LocalDateTime>, Map<LocalDate, BigDecimal>, Timestamp[], List<Status>, Long> collections(
            long id) {
        int size = (int) (id % 3);
        return Tuple5.of(TypeJobs.list(LocalDateTime.of(date(id), time(id)), null).subList(0, size),
                TypeJobs.map(TypeJobs.list(LocalDate.ofEpochDay(id % 999), null).subList(0, size),
                        TypeJobs.list(Jobs.sometimesNull(id, 1, decimal(id)), decimal(id + 1))),
                Arrays.copyOf(new Timestamp[] {timestamp(id)}, size),
                TypeJobs.list(Jobs.pick(id, 2, Status.values()), Status.NEW).subList(0, size), id);
    }

    private static Tuple3<Either<String, BigDecimal>, List<Either<Tuple2<Integer, String>, Either<Long, Long>>>, Long>
            eithers(long id) {
        List<Either<Tuple2<Integer, String>, Either<Long, Long>>> all = List.of(Either.Right(Either.Left(id)),
                Either.Left(Tuple2.of((int) -id, Jobs.name(id))), Either.Right(Either.Right(id)));
        Either<String, BigDecimal> one = id % 2 == 0 ? Either.Left(Jobs.name(id)) : Either.Right(decimal(id));
        return Tuple3.of(one, all.subList(0, (int) (Jobs.mix(id) % 4)), id);
    }

    /** Sized as Flink sizes the set that it reads, so that the probe sees the items in their stored order. */
    private static <T> Set<T> set(List<T> items) {
        Set<T> set = new HashSet<>(items.size());
        set.addAll(items);
        return set;
    }

    private static Set<String> tags(long id) {
        return set(TypeJobs.list("tag" + Jobs.name(id), null, "").subList(0, (int) (id % 4)));
    }

    private static Set<Integer> sizes(long id) {
        return set(TypeJobs.list((int) -id - 1, 7, null).subList(0, (int) (Jobs.mix(id) % 4)));
    }

    private static Tagged tagged(long id) {
        Tagged tagged = new Tagged();
        tagged.id = id;
        tagged.tags = Jobs.sometimesNull(id, 1, tags(id));
        tagged.sizes = Jobs.sometimesNull(id, 2, sizes(id));
        return tagged;
    }

    private static Parcel parcel(long id) {
        Parcel parcel = Jobs.pick(id, 1, new Parcel(), new Gift(), new Bulk(), new Frozen(), new Letter());
        parcel.id = id;
        parcel.to = Jobs.name(id);
        if (parcel instanceof Gift gift) {
            gift.greeting = Jobs.sometimesNull(id, 2, Jobs.name(id + 1));
            gift.price = Jobs.sometimesNull(id, 3, decimal(id));
        }
        if (parcel instanceof Bulk bulk) bulk.pallets = (int) (id % 30);
        if (parcel instanceof Frozen frozen) frozen.celsius = Jobs.sometimesNull(id, 4, id % 80 / -4.0);
        return parcel;
    }

    private static Van van(long id) {
        Van van = new Van();
        van.id = id;
        van.first = parcel(id);
        van.load = Arrays.copyOf(new Parcel[] {parcel(id + 1), parcel(id + 2)}, (int) (id % 4));
        van.plate = Jobs.sometimesNull(id, 5, Jobs.name(id + 3));
        return van;
    }
}
