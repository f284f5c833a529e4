import java.lang.reflect.Array;
import java.lang.reflect.Field;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.sql.Timestamp;
import java.time.*;
import java.util.*;
import org.apache.avro.generic.IndexedRecord;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.java.tuple.Tuple;
import org.apache.flink.api.java.typeutils.runtime.PojoSerializer;
import org.apache.flink.api.java.typeutils.runtime.TupleSerializerBase;
import org.apache.flink.api.java.typeutils.runtime.kryo.KryoSerializer;
import org.apache.flink.core.memory.DataInputDeserializer;
import org.apache.flink.core.memory.DataOutputSerializer;
import org.apache.flink.table.data.*;
import org.apache.flink.table.runtime.typeutils.ExternalSerializer;
import org.apache.flink.table.types.logical.ArrayType;
import org.apache.flink.table.types.logical.IntType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.types.Either;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;

/** A value that Flink has deserialised, in the shape in which `spill cat` is to print it. */
final class Plain {
    static RowKind kindOf(Object value) {
        if (value instanceof RowData) return ((RowData) value).getRowKind();
        return value instanceof Row ? ((Row) value).getKind() : RowKind.INSERT;
    }

    /** Where the last field of a tuple or POJO is Kryo's, it stays bytes, as under the type `rest`. */
    @SuppressWarnings("unchecked")
    static Object of(Object value, TypeSerializer<Object> serializer) throws Exception {
        if (value instanceof RowData row) return wholeRow(row, serializer);
        if (serializer instanceof ExternalSerializer) {
            TypeSerializer<RowData> internal = (TypeSerializer<RowData>) Probe.field(serializer, "internalSerializer");
            DataOutputSerializer bytes = new DataOutputSerializer(64);
            serializer.serialize(value, bytes);
            return wholeRow(internal.deserialize(new DataInputDeserializer(bytes.getCopyOfBuffer())), internal);
        }
        Object plain = of(value);
        if (!(serializer instanceof TupleSerializerBase || serializer instanceof PojoSerializer)) return plain;
        TypeSerializer<Object>[] fields = (TypeSerializer<Object>[]) Probe.field(serializer, "fieldSerializers");
        int last = fields.length - 1;
        if (!(fields[last] instanceof KryoSerializer)) return plain;
        DataOutputSerializer rest = new DataOutputSerializer(64);
        if (value instanceof Tuple) {
            fields[last].serialize(((Tuple) value).getField(last), rest);
            ((List<Object>) plain).set(last, rest.getCopyOfBuffer());
        } else {
            Field field = ((Field[]) Probe.field(serializer, "fields"))[last];
            rest.writeBoolean(field.get(value) == null);
            if (field.get(value) != null) fields[last].serialize(field.get(value), rest);
            ((Map<String, Object>) plain).put(field.getName(), rest.getCopyOfBuffer());
        }
        return plain;
    }

    /** Jackson does the rest: byte arrays become base64, and NaN and the infinities strings. */
    static Object of(Object value) throws Exception {
        if (value instanceof BigDecimal decimal) return decimal.toPlainString();
        if (value instanceof BigInteger) return value.toString();
        if (value == null || value instanceof Number || value instanceof Boolean || value instanceof Character
                || value instanceof String || value instanceof byte[]) {
            return value;
        }
        if (value instanceof Instant || value instanceof LocalDate || value instanceof LocalTime) {
            return value.toString();
        }
        if (value instanceof LocalDateTime time) return time.toLocalDate() + "T" + clock(time.toLocalTime());
        if (value instanceof Timestamp time) return of(time.toInstant());
        if (value instanceof Date date) return of(Instant.ofEpochMilli(date.getTime()));
        if (value instanceof TypeJobs.Tier tier) return tier.ordinal(); // stated without its names
        if (value instanceof Enum<?> constant) return constant.name();
        if (value instanceof IndexedRecord record) return PlainAvro.of(record, record.getSchema());
        if (value instanceof Either<?, ?> either) {
            return either.isLeft() ? Map.of("left", of(either.left())) : Map.of("right", of(either.right()));
        }
        List<Object> items = new ArrayList<>();
        if (value instanceof Tuple) {
            for (int i = 0; i < ((Tuple) value).getArity(); i++) items.add(of(((Tuple) value).getField(i)));
        } else if (value instanceof Row) {
            for (int i = 0; i < ((Row) value).getArity(); i++) items.add(of(((Row) value).getField(i)));
        } else if (value.getClass().isArray()) {
            for (int i = 0; i < Array.getLength(value); i++) items.add(of(Array.get(value, i)));
        } else if (value instanceof Collection) {
            for (Object item : (Collection<?>) value) items.add(of(item));
        } else if (value instanceof Map) {
            for (Map.Entry<?, ?> entry : ((Map<?, ?>) value).entrySet()) {
                items.add(Arrays.asList(of(entry.getKey()), of(entry.getValue())));
            }
        } else {
            Map<String, Object> named = new TreeMap<>();
            for (Field field : value.getClass().getFields()) named.put(field.getName(), of(field.get(value)));
            if (value instanceof Record) {
                for (var part : value.getClass().getRecordComponents()) {
                    named.put(part.getName(), of(part.getAccessor().invoke(value)));
                }
            }
            if (value instanceof EverydayJobs.Subclass) named.put("@class", value.getClass().getName());
            return named;
        }
        return items;
    }

    /** As `Instant` spells it: always with the seconds, and with 0, 3, 6 or 9 digits after them. */
    private static String clock(LocalTime time) {
        return time.atDate(LocalDate.EPOCH).toInstant(ZoneOffset.UTC).toString().replaceAll(".*T|Z", "");
    }

    /** A last column that is an array stays its slot, as under the type `any`. */
    private static List<Object> wholeRow(RowData row, TypeSerializer<?> serializer) throws Exception {
        List<LogicalType> types = Arrays.asList((LogicalType[]) Probe.field(serializer, "types"));
        List<Object> columns = columns(row, types);
        int last = types.size() - 1;
        if (types.get(last) instanceof ArrayType && !row.isNullAt(last)) {
            columns.set(last, ByteBuffer.allocate(8).order(ByteOrder.LITTLE_ENDIAN).putLong(row.getLong(last)).array());
        }
        return columns;
    }

    private static List<Object> columns(RowData row, List<LogicalType> types) throws Exception {
        List<Object> columns = new ArrayList<>();
        for (int i = 0; i < types.size(); i++) {
            LogicalType type = types.get(i);
            columns.add(row.isNullAt(i) ? null : column(RowData.createFieldGetter(type, i).getFieldOrNull(row), type));
        }
        return columns;
    }

    private static List<Object> items(ArrayData array, LogicalType type) throws Exception {
        List<Object> items = new ArrayList<>();
        for (int i = 0; i < array.size(); i++) {
            Object item = ArrayData.createElementGetter(type.copy(true)).getElementOrNull(array, i);
            items.add(item == null ? null : column(item, type));
        }
        return items;
    }

    private static List<Object> pairs(MapData map, LogicalType keyType, LogicalType valueType) throws Exception {
        Iterator<Object> values = items(map.valueArray(), valueType).iterator();
        List<Object> pairs = new ArrayList<>();
        for (Object key : items(map.keyArray(), keyType)) pairs.add(Arrays.asList(key, values.next()));
        return pairs;
    }

    private static Object column(Object value, LogicalType type) throws Exception {
        List<LogicalType> inner = type.getChildren();
        return switch (type.getTypeRoot()) {
            case CHAR, VARCHAR -> value.toString();
            case DECIMAL -> of(((DecimalData) value).toBigDecimal());
            case DATE -> of(LocalDate.ofEpochDay((Integer) value));
            case TIME_WITHOUT_TIME_ZONE -> clock(LocalTime.ofNanoOfDay((Integer) value * 1_000_000L));
            case TIMESTAMP_WITHOUT_TIME_ZONE -> of(((TimestampData) value).toLocalDateTime());
            case TIMESTAMP_WITH_LOCAL_TIME_ZONE -> of(((TimestampData) value).toInstant());
            case ROW -> columns((RowData) value, inner);
            case ARRAY -> items((ArrayData) value, inner.get(0));
            case MAP -> pairs((MapData) value, inner.get(0), inner.get(1));
            case MULTISET -> pairs((MapData) value, inner.get(0), new IntType());
            case RAW -> ((RawValueData<?>) value).toBytes(null);
            default -> value;
        };
    }
}
