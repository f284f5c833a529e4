import java.time.Instant;
import java.util.*;
import org.apache.flink.api.common.typeinfo.TypeHint;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.api.java.tuple.*;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;

/** One hash edge for each kind of Java type and key. It leads from the uid `NAME-source` to the uid `NAME`. */
public final class TypeJobs {
    public enum Tier { FREE, PAID, STAFF }

    public static class Address {
        public String city;
        public Integer zip;
    }

    public static class Profile {
        public long id;
        public String name;
        public Tier tier;
        public byte level;
        public short region;
        public char initial;
        public float weight;
        public boolean active;
        public Address home;
        public int[] codes;
        public List<String> tags;
        public List<Address> visited;
        public Map<String, Long> counts;
        public List<Integer> scores;
    }

    /** Reflection leaves a collection of collections to Kryo, even in Flink 2, so this one has to be declared. */
    public static class Member extends Profile {
        public Map<Integer, List<Integer>> groups;
    }

    /** No POJO, since it lacks a default constructor, so Flink leaves it to Kryo. */
    public static final class Note {
        final String text;
        final int stars;

        Note(String text, int stars) {
            this.text = text;
            this.stars = stars;
        }
    }

    public static class Review {
        public String author;
        public long id;
        public Note note;
    }

    private static final TypeInformation<Address> ADDRESS = Types.POJO(Address.class);
    private static final TypeInformation<Tuple7<Long, Byte, Short, Character, Float, Double, Boolean>> SCALARS =
            Types.TUPLE(Types.LONG, Types.BYTE, Types.SHORT, Types.CHAR, Types.FLOAT, Types.DOUBLE, Types.BOOLEAN);
    private static final TypeInformation<Tuple2<String, Short>> INNER = Types.TUPLE(Types.STRING, Types.SHORT);
    private static final TypeInformation<Row> PAIR = Types.ROW(Types.STRING, Types.INT);
    private static final TypeInformation<Tuple3<Long, Tuple2<Integer, Tuple2<String, Short>>, Row>> NESTED =
            Types.TUPLE(Types.LONG, Types.TUPLE(Types.INT, INNER), PAIR);
    private static final TypeInformation<Row> CHANGE = Types.ROW(Types.LONG, Types.STRING, Types.INT, Types.FLOAT);
    private static final TypeInformation<Tuple4<Long, Instant, Instant, Instant[]>> MOMENTS =
            Types.TUPLE(Types.LONG, Types.INSTANT, Types.INSTANT, Types.OBJECT_ARRAY(Types.INSTANT));

    private final Jobs jobs;
    private String name;

    TypeJobs(Jobs jobs) {
        this.jobs = jobs;
    }

    void build(String job) {
        name = job;
        switch (job) {
            case "byte-key" -> edge(SCALARS, TypeJobs::scalars, Types.BYTE, t -> t.f1);
            case "short-key" -> edge(SCALARS, TypeJobs::scalars, Types.SHORT, t -> t.f2);
            case "char-key" -> edge(SCALARS, TypeJobs::scalars, Types.CHAR, t -> t.f3);
            case "float-key" -> edge(SCALARS, TypeJobs::scalars, Types.FLOAT, t -> t.f4);
            case "composite-key" -> edge(SCALARS, TypeJobs::scalars,
                    Types.TUPLE(Types.BOOLEAN, Types.DOUBLE, Types.BYTE), t -> Tuple3.of(t.f6, t.f5, t.f1));
            case "nested-key" -> edge(NESTED, TypeJobs::nested, INNER, t -> t.f1.f1);
            case "nested-row-key" -> edge(NESTED, TypeJobs::nested,
                    Types.TUPLE(PAIR, Types.INT), t -> Tuple2.of(t.f2, t.f1.f0));
            case "row-kinds" -> edge(CHANGE, TypeJobs::change,
                    Types.ROW(Types.FLOAT, Types.STRING), r -> Row.of(r.getField(3), r.getField(1)));
            case "whole-row-key" -> edge(CHANGE, TypeJobs::change, CHANGE, r -> r);
            case "declared-pojo" -> edge(declaredMember(), TypeJobs::member, Types.STRING, m -> m.name);
            case "reflected-pojo" -> edge(Types.POJO(Profile.class),
                    id -> fill(new Profile(), id, null), Types.SHORT, p -> p.region);
            case "reflected-tuple" -> edge(
                    TypeInformation.of(new TypeHint<Tuple4<Long, List<Integer>, Map<String, Long>, Set<Integer>>>() {}),
                    TypeJobs::collections, Types.LONG, t -> t.f0);
            case "arrays" -> edge(
                    TypeInformation.of(new TypeHint<
                            Tuple8<Long, long[], boolean[], char[], String[], Integer[], Address[], double[][]>>() {}),
                    TypeJobs::arrays, Types.LONG, t -> t.f0);
            case "instant-key" -> edge(MOMENTS, TypeJobs::moments, Types.INSTANT, t -> t.f1);
            case "null-instant-key" -> edge(MOMENTS, TypeJobs::moments,
                    Types.TUPLE(Types.INSTANT, Types.INSTANT), t -> Tuple2.of(t.f2, t.f1));
            case "kryo-tuple" -> edge(Types.TUPLE(Types.LONG, Types.STRING, Types.GENERIC(Note.class)),
                    id -> Tuple3.of(id, Jobs.name(id), note(id)), Types.STRING, t -> t.f1);
            case "kryo-pojo" -> edge(Types.POJO(Review.class), TypeJobs::review, Types.STRING, r -> r.author);
            default -> throw new IllegalArgumentException("there is no job " + job);
        }
    }

    private <T, K> void edge(
            TypeInformation<T> type, Endless.Maker<T> maker, TypeInformation<K> keyType, KeySelector<T, K> key) {
        jobs.edge(name, type, maker, keyType, key);
    }

    private static TypeInformation<Member> declaredMember() {
        Map<String, TypeInformation<?>> fields = new HashMap<>();
        fields.put("id", Types.LONG);
        fields.put("name", Types.STRING);
        fields.put("tier", Types.ENUM(Tier.class));
        fields.put("level", Types.BYTE);
        fields.put("region", Types.SHORT);
        fields.put("initial", Types.CHAR);
        fields.put("weight", Types.FLOAT);
        fields.put("active", Types.BOOLEAN);
        fields.put("home", ADDRESS);
        fields.put("codes", Types.PRIMITIVE_ARRAY(Types.INT));
        fields.put("tags", Types.LIST(Types.STRING));
        fields.put("visited", Types.LIST(ADDRESS));
        fields.put("counts", Types.MAP(Types.STRING, Types.LONG));
        fields.put("scores", Types.LIST(Types.INT));
        fields.put("groups", Types.MAP(Types.INT, Types.LIST(Types.INT)));
        return Types.POJO(Member.class, fields);
    }

    static float someFloat(long id) {
        return Jobs.pick(id, 1, Float.NaN, Float.NEGATIVE_INFINITY, -0f, 0.1f, Float.MAX_VALUE,
                Jobs.mix(id) % 4000 / 8f, Jobs.mix(id) % 4000 / -10f);
    }

    static double someDouble(long id) {
        return Jobs.pick(id, 2, Double.NaN, Double.POSITIVE_INFINITY, -0d, Double.MIN_VALUE, Jobs.mix(id) / -7d);
    }

    private static Tuple7<Long, Byte, Short, Character, Float, Double, Boolean> scalars(long id) {
        long bits = Jobs.mix(id);
        return Tuple7.of(id, (byte) bits, (short) (bits >> 8), (char) (bits >> 24), someFloat(id), someDouble(id),
                id % 3 == 0);
    }

    private static Tuple3<Long, Tuple2<Integer, Tuple2<String, Short>>, Row> nested(long id) {
        Tuple2<String, Short> inner = Tuple2.of(Jobs.sometimesNull(id, 1, Jobs.name(id)), (short) Jobs.mix(id));
        Row pair = Row.of(Jobs.sometimesNull(id, 2, Jobs.name(id + 1)), Jobs.sometimesNull(id, 3, (int) -id));
        return Tuple3.of(id, Tuple2.of((int) Jobs.mix(id + 1), inner), pair);
    }

    private static Tuple4<Long, Instant, Instant, Instant[]> moments(long id) {
        Instant moment = Jobs.pick(id, 1, Instant.MIN, Instant.MAX, Instant.ofEpochMilli(-id),
                Instant.ofEpochSecond(Jobs.mix(id) % (1L << 40), Jobs.mix(id + 1)));
        Instant recent = Jobs.sometimesNull(id, 2, Instant.ofEpochSecond(1_700_000_000 + id, id * 1000));
        return Tuple4.of(id, moment, recent, new Instant[] {recent, moment});
    }

    private static Row change(long id) {
        return Row.ofKind(Jobs.pick(id, 0, RowKind.values()), id, Jobs.sometimesNull(id, 1, Jobs.name(id)),
                Jobs.sometimesNull(id, 2, (int) Jobs.mix(id)), Jobs.sometimesNull(id, 3, someFloat(id)));
    }

    private static Member member(long id) {
        Member member = fill(new Member(), id, 4);
        member.groups = Jobs.pick(id, 8, null, map(list(7), list(list())), map(list(0, 1), list(list(3, 4), null)));
        return member;
    }

    /** Strings and POJOs have a null of their own. A null score needs the flags of a reflected list. */
    private static <P extends Profile> P fill(P profile, long id, Integer score) {
        profile.id = id;
        profile.name = Jobs.name(id);
        profile.tier = Jobs.sometimesNull(id, 1, Jobs.pick(id, 1, Tier.values()));
        profile.level = (byte) Jobs.mix(id);
        profile.region = (short) Jobs.mix(id + 1);
        profile.initial = Jobs.pick(id, 2, 'a', 'Ł', '雷', '\0');
        profile.weight = someFloat(id);
        profile.active = id % 2 == 0;
        profile.home = address(id);
        profile.codes = Jobs.pick(id, 3, null, new int[0], new int[] {-1, (int) id % 9});
        profile.tags = Jobs.pick(id, 4, null, list(), list("new"), list(Jobs.name(id + 1), null, ""));
        profile.visited = Jobs.pick(id, 5, null, list(), list(address(id + 1), address(id + 2)));
        profile.counts = counts(id);
        profile.scores = Jobs.pick(id, 6, null, list(), list(3, score));
        return profile;
    }

    private static Map<String, Long> counts(long id) {
        return Jobs.pick(id, 7, null, map(list(), list()), map(list("seen", "zoë", null), list(id % 100, null, -1L)));
    }

    private static Tuple4<Long, List<Integer>, Map<String, Long>, Set<Integer>> collections(long id) {
        return Tuple4.of(id, Jobs.pick(id, 1, null, list(), list(1, null, (int) id)), counts(id),
                Jobs.pick(id, 2, null, new HashSet<>(), new HashSet<>(list(null, 1))));
    }

    private static Tuple8<Long, long[], boolean[], char[], String[], Integer[], Address[], double[][]> arrays(long id) {
        int size = (int) (id % 4);
        return Tuple8.of(id, Arrays.copyOf(new long[] {-id, Long.MAX_VALUE}, size),
                Arrays.copyOf(new boolean[] {true}, size), Jobs.name(id).toCharArray(),
                Arrays.copyOf(new String[] {Jobs.name(id), ""}, size), Arrays.copyOf(new Integer[] {null, 5}, size),
                Arrays.copyOf(new Address[] {address(id)}, size),
                Arrays.copyOf(new double[][] {{someDouble(id)}, {}}, size));
    }

    private static Address address(long id) {
        Address address = new Address();
        address.city = Jobs.sometimesNull(id, 11, Jobs.pick(id, 11, "Oslo", "Łódź"));
        address.zip = Jobs.sometimesNull(id, 12, (int) (id % 50));
        return Jobs.sometimesNull(id, 13, address);
    }

    /** Kryo writes ASCII and other text in different ways. */
    static Note note(long id) {
        return new Note((id % 2 == 0 ? "note " : "naïve李 ") + id + " ends", (int) (id % 5));
    }

    private static Review review(long id) {
        Review review = new Review();
        review.author = Jobs.name(id);
        review.id = id;
        review.note = Jobs.sometimesNull(id, 1, note(id));
        return review;
    }

    @SafeVarargs
    static <T> List<T> list(T... items) {
        return new ArrayList<>(Arrays.asList(items));
    }

    /** Sized as Flink sizes the map that it reads, so that the probe sees the entries in their stored order. */
    static <K, V> Map<K, V> map(List<K> keys, List<V> values) {
        Map<K, V> map = new HashMap<>(keys.size());
        for (int i = 0; i < keys.size(); i++) map.put(keys.get(i), values.get(i));
        return map;
    }
}
